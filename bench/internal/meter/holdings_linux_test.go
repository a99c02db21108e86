package meter

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestHoldingsTellSharedMemoryFromPrivate(t *testing.T) {
	const private, shared = 32 << 20, 8 << 20
	before, err := ReadHoldings()
	require.NoError(t, err)
	for flags, size := range map[int]int{unix.MAP_PRIVATE: private, unix.MAP_SHARED: shared} {
		memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, flags|unix.MAP_ANONYMOUS|unix.MAP_POPULATE)
		require.NoError(t, err)
		defer func() { require.NoError(t, unix.Munmap(memory)) }()
	}
	file, err := os.Open(os.DevNull)
	require.NoError(t, err)
	defer func() { require.NoError(t, file.Close()) }()
	after, err := ReadHoldings()
	require.NoError(t, err)

	added := after.Since(before)
	assert.InDelta(t, private, added.Private, shared/2)
	assert.EqualValues(t, shared, added.Shared)
	assert.Equal(t, 1, added.Descriptors)
}
