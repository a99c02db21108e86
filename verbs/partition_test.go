package verbs

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/sysfstest"
)

func TestChoosePartition(t *testing.T) {
	host := sysfstest.New(t)
	for i, key := range []string{"0x7fff", "0x8000", "0x0012", "0x8034", "0x8012", "0x0000", "0x0000"} {
		host.Write(fmt.Sprint("ports/1/pkeys/", i), key)
	}
	port := PortInfo{PartitionKeys: partitionKeys(host.Root, 1)}
	require.Len(t, port.PartitionKeys, 5)
	for partition, want := range map[uint16]int{0: 3, 0x12: 4, DefaultPartition: 0} {
		index, ok := port.ChoosePartition(partition)
		require.True(t, ok)
		require.Equal(t, want, index, partition)
	}
	_, ok := port.ChoosePartition(0x56)
	require.False(t, ok)
	require.Empty(t, partitionKeys(host.Root, 2))
}
