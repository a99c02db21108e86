//go:build linux && cgo

package gpu_test

import (
	"bytes"
	"errors"
	"net"
	"os"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/cgo/cuda/cudatest"
	"github.com/weft/weft/internal/registry"
	"github.com/weft/weft/mr"
	"github.com/weft/weft/test/gpu/double"
	"github.com/weft/weft/test/internal/harness"
)

const everything = harness.Everything

// newFramework opens GPU 0 as a framework would, and checks at the end that nothing is left.
func newFramework(t harness.TB) *cudatest.Framework {
	t.Cleanup(func() { assertNothingLeft(t) })
	framework, err := cudatest.Open(0)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, framework.Close()) })
	return framework
}

func assertNothingLeft(t harness.TB) {
	assert.EventuallyWithT(t, func(t *assert.CollectT) {
		assert.Empty(t, harness.Goroutines())
		if double.Loaded() != "" {
			for kind, count := range double.Held() {
				assert.Zero(t, count, kind)
			}
		}
	}, 10*time.Second, time.Millisecond)
}

func pattern(seed, size int) []byte { return harness.Seed(seed).Bytes(size) }

func pointer(s mr.Span) uintptr { return s.Region.Memory().GPU.Addr + uintptr(s.Offset) }

func TestAllocatedMemoryIsZeroAndNoSlice(t *testing.T) {
	framework, table := newFramework(t), registry.NewTable()
	for _, size := range []int{1, 4097, 3 << 20, 1, 4097, 3 << 20} {
		region, err := table.AllocGPU(0, size, everything)
		require.NoError(t, err)
		assert.Nil(t, region.Bytes())
		assert.Nil(t, region.Span().Bytes())
		assert.Equal(t, size, region.Remote().Len())
		seen, err := framework.KernelRead(pointer(region.Span()), size)
		require.NoError(t, err)
		assert.True(t, bytes.Equal(make([]byte, size), seen))
		require.NoError(t, framework.Write(pointer(region.Span()), pattern(1, size)))
		assert.NoError(t, region.Close())
		assert.NoError(t, region.Close())
	}
}

// allocators are the ways in which frameworks get 4 MiB.
var allocators = map[string]func(*cudatest.Framework) (uintptr, error){
	"plain":   func(f *cudatest.Framework) (uintptr, error) { return f.Alloc(4 << 20) },
	"pooled":  func(f *cudatest.Framework) (uintptr, error) { return f.AllocPooled(4 << 20) },
	"growing": func(f *cudatest.Framework) (uintptr, error) { return f.AllocGrowing(4, 2) },
}

func TestWrappedRangeMustLieInItsAllocation(t *testing.T) {
	const size = 4 << 20
	for name, alloc := range allocators {
		t.Run(name, func(t *testing.T) {
			framework, table := newFramework(t), registry.NewTable()
			start, err := alloc(framework)
			require.NoError(t, err)
			for _, offset := range []int{0, 1, size - 1} {
				region, err := table.RegisterGPU(start+uintptr(offset), size-offset, everything)
				require.NoError(t, err)
				assert.NoError(t, region.Close())
				for _, tooLong := range []int{size - offset + 1, 1<<63 - 1} {
					_, err = table.RegisterGPU(start+uintptr(offset), tooLong, everything)
					assert.ErrorIs(t, err, syscall.EINVAL)
					assert.ErrorContains(t, err, "past its allocation")
				}
			}
			assert.NoError(t, framework.Write(start, pattern(1, size)), "the memory is still the framework's")
		})
	}
}

func TestSynchronousCopiesToARegionAreSo(t *testing.T) {
	framework, table := newFramework(t), registry.NewTable()
	syncs := func(address uintptr) bool {
		set, err := framework.SyncsMemops(address)
		require.NoError(t, err)
		return set
	}
	start, err := framework.Alloc(4 << 20)
	require.NoError(t, err)
	require.False(t, syncs(start))
	wrapped, err := table.RegisterGPU(start+4096, 4096, mr.Local)
	require.NoError(t, err)
	allocated, err := table.AllocGPU(0, 4096, mr.Local)
	require.NoError(t, err)
	for _, region := range []*registry.Region{wrapped, allocated} {
		assert.True(t, syncs(pointer(region.Span())))
		assert.NoError(t, region.Close())
	}
}

func TestBadInput(t *testing.T) {
	locked, err := unix.Mmap(-1, 0, 4096, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, unix.Munmap(locked)) })
	framework, table := newFramework(t), registry.NewTable()
	require.NoError(t, framework.Lock(locked))
	freed, err := table.AllocGPU(0, 4<<20, mr.Local)
	require.NoError(t, err)
	require.NoError(t, freed.Close())
	heap := pattern(1, 4096)
	for _, address := range []uintptr{0, ^uintptr(0), uintptr(unsafe.Pointer(&heap[0])), uintptr(unsafe.Pointer(&locked[0])), pointer(freed.Span())} {
		_, err := table.RegisterGPU(address, 4096, everything)
		assert.ErrorIs(t, err, syscall.EINVAL)
		assert.ErrorContains(t, err, "not a device pointer")
	}
	for _, size := range []int{0, -1} {
		_, err = table.AllocGPU(0, size, everything)
		assert.ErrorContains(t, err, "must be positive")
		_, err = table.RegisterGPU(1, size, everything)
		assert.ErrorContains(t, err, "must be positive")
	}
	for _, ordinal := range []int{-1, 1000, 1 << 32} {
		_, err = table.AllocGPU(ordinal, 1, everything)
		assert.ErrorContains(t, err, "no such GPU")
	}
	_, err = table.AllocGPU(0, 1<<42, everything)
	assert.ErrorIs(t, err, syscall.ENOMEM)
	assert.ErrorContains(t, err, "close some regions")
	_, err = table.AllocGPU(0, 1, 0x80)
	assert.ErrorContains(t, err, "unknown access")
	require.NoError(t, table.Close())
	_, err = table.AllocGPU(0, 1, everything)
	assert.ErrorIs(t, err, net.ErrClosed)
}

func TestMissingDriver(t *testing.T) {
	if variant := double.Loaded(); variant != double.Broken && variant != double.NoGPU {
		double.Rerun(t, double.Broken, t.Name())
		double.Rerun(t, double.NoGPU, t.Name())
		return
	}
	_, allocErr := registry.NewTable().AllocGPU(0, 1, everything)
	_, registerErr := registry.NewTable().RegisterGPU(1, 1, everything)
	for _, err := range []error{allocErr, registerErr} {
		assert.ErrorIs(t, err, errors.ErrUnsupported)
		assert.ErrorContains(t, err, "install NVIDIA's driver")
	}
}

// A card refuses all memory.
type card struct{}

func (card) RegisterMemory(mr.Memory, mr.Access) (mr.Registration, error) {
	return nil, errors.ErrUnsupported
}

func TestDMABufIsExportedForACardAndClosed(t *testing.T) {
	start, err := newFramework(t).Alloc(4 << 20)
	require.NoError(t, err)
	export := func(table *registry.Table) (*registry.Region, *mr.GPUMemory) {
		region, err := table.RegisterGPU(start+5000, 10000, everything)
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, region.Close()) })
		return region, region.Memory().GPU
	}
	_, memory := export(registry.NewTable())
	assert.Equal(t, -1, memory.DMABuf)

	region, memory := export(registry.NewTable(card{}))
	switch {
	case double.Loaded() == double.OldDriver:
		assert.Equal(t, -1, memory.DMABuf)
		return
	case double.Loaded() == "" && memory.DMABuf < 0:
		t.Skip("this driver exports no dmabuf")
	}
	assert.EqualValues(t, 5000%os.Getpagesize(), memory.DMABufOffset)
	size, err := unix.Seek(memory.DMABuf, 0, unix.SEEK_END)
	require.NoError(t, err)
	assert.GreaterOrEqual(t, uint64(size), memory.DMABufOffset+10000)
	flags, err := unix.FcntlInt(uintptr(memory.DMABuf), unix.F_GETFD, 0)
	require.NoError(t, err)
	assert.Equal(t, unix.FD_CLOEXEC, flags)
	require.NoError(t, region.Close())
	_, err = unix.FcntlInt(uintptr(memory.DMABuf), unix.F_GETFD, 0)
	assert.ErrorIs(t, err, unix.EBADF)
	double.Rerun(t, double.OldDriver, t.Name())
}

// Each goroutine takes its thread with it, as a C caller's short-lived thread would go.
func TestAllocateInSomeGoroutinesAndFreeInOthers(t *testing.T) {
	newFramework(t)
	table, regions := registry.NewTable(), make(chan *registry.Region)
	var group sync.WaitGroup
	for round := range 20 { // the GPU falls out of use again and again
		for i := range 10 {
			group.Go(func() {
				runtime.LockOSThread()
				region, err := table.AllocGPU(0, 1+round*i*1000, everything)
				assert.NoError(t, err)
				var context uintptr
				assert.NoError(t, cudatest.Call("cuCtxGetCurrent", &context))
				assert.Zero(t, context, "the caller's thread was given a context")
				regions <- region
			})
			group.Go(func() {
				runtime.LockOSThread()
				if region := <-regions; region != nil {
					assert.NoError(t, region.Close())
				}
			})
		}
		group.Wait()
	}
}
