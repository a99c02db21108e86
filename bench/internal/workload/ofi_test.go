package workload

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOFIMessagesThatArriveTogetherKeepTheirOrder(t *testing.T) {
	sizes := []int{64, 64, 0}
	l := &ofiLink{arrived: append([]int(nil), sizes...), posted: len(sizes)}
	for _, want := range sizes {
		got, _, err := l.recv(0, (&arena{host: make([]byte, 64)}).at(0, 64))
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
	require.Empty(t, l.arrived)
}
