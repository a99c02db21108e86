package registry_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/registry"
	"github.com/weft/weft/mr"
)

func TestReadOnlyMemoryIsNotOfferedForWriting(t *testing.T) {
	memory, err := unix.Mmap(-1, 0, 8192, unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_ANON)
	require.NoError(t, err)
	defer func() { require.NoError(t, unix.Munmap(memory)) }()
	table := registry.NewTable()
	_, err = table.Register(memory[100:], mr.RemoteWrite)
	require.ErrorContains(t, err, "read-only")
	_, err = table.Register(memory[100:], mr.RemoteRead)
	require.NoError(t, err)
	require.NoError(t, table.Close())
}
