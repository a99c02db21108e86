package registry_test

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/memtest"
	"github.com/weft/weft/internal/registry"
	"github.com/weft/weft/mr"
)

func TestOnlyMemoryThatIsAllWritableIsOfferedForWriting(t *testing.T) {
	table := registry.NewTable()
	for page := range 3 {
		memory := memtest.Map(t, 3*memtest.Page)
		spoiled := memory[page*memtest.Page:][:memtest.Page]
		require.NoError(t, unix.Mprotect(spoiled, unix.PROT_READ))
		for _, access := range []mr.Access{mr.RemoteWrite, mr.RemoteAtomic} {
			_, err := table.Register(memory[100:], access)
			require.ErrorIs(t, err, syscall.EFAULT)
			require.ErrorContains(t, err, "read-only")
		}
		region, err := table.Register(memory[100:], mr.RemoteRead)
		require.NoError(t, err)
		require.NoError(t, region.Close())

		require.NoError(t, memtest.Unmap(spoiled))
		_, err = table.Register(memory[100:], mr.RemoteWrite)
		require.ErrorContains(t, err, "not mapped")
	}
}

func TestRegisterTouchesNoPage(t *testing.T) {
	memory, file := memtest.MapFile(t, 1<<30, true)
	region, err := registry.NewTable().Register(memory, mr.RemoteWrite)
	require.NoError(t, err)
	require.NoError(t, region.Close())
	var stat unix.Stat_t
	require.NoError(t, unix.Fstat(int(file.Fd()), &stat))
	require.Zero(t, stat.Blocks)
}

// BenchmarkRegisterForWriting times a Register, with its check of the memory, and its Close.
func BenchmarkRegisterForWriting(b *testing.B) {
	for name, memory := range map[string][]byte{"heap": make([]byte, 1<<20), "mapped": memtest.Map(b, 1<<30)} {
		b.Run(name, func(b *testing.B) {
			for table := registry.NewTable(); b.Loop(); {
				if region, err := table.Register(memory, mr.RemoteWrite); err != nil || region.Close() != nil {
					b.Fatal("Register or Close failed")
				}
			}
		})
	}
}
