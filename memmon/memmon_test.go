//go:build linux && cgo

package memmon_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/cgo/uffd/uffdtest"
	"github.com/weft/weft/internal/memtest"
	"github.com/weft/weft/memmon"
)

const patience, pause = 30 * time.Second, time.Millisecond

var page = memtest.Page

func open(t *testing.T) *memmon.Monitor {
	m, err := memmon.Open()
	require.NoError(t, err)
	t.Cleanup(m.Close)
	return m
}

func openWatching(t *testing.T) *memmon.Monitor {
	memtest.NeedUserfaultfd(t)
	return open(t)
}

func watch(t *testing.T, m *memmon.Monitor, buf []byte) *memmon.Watch {
	w, err := m.Watch(buf)
	require.NoError(t, err)
	return w
}

// heard asks as a cache does, with no waiting.
func heard(m *memmon.Monitor, r memmon.Range) (yes bool) {
	if m.Changed() {
		m.Drain(func(gone memmon.Range) { yes = yes || gone.Overlaps(r) })
	}
	return yes
}

func watchedMappings(t *testing.T, buf []byte) int {
	_, watched := memtest.Mappings(t, buf)
	return watched
}

// held counts the descriptors and threads that are the framework's.
func held() (n int) {
	descriptors, _ := filepath.Glob("/proc/self/fd/*")
	for _, fd := range descriptors {
		if target, _ := os.Readlink(fd); strings.Contains(target, "userfaultfd") || strings.Contains(target, "eventfd") {
			n++
		}
	}
	threads, _ := filepath.Glob("/proc/self/task/*/comm")
	for _, thread := range threads {
		if name, _ := os.ReadFile(thread); strings.HasPrefix(string(name), "weft-mem") {
			n++
		}
	}
	return n
}

func TestLastCloseFreesEverythingAndOpenStartsAgain(t *testing.T) {
	held() // the runtime makes an eventfd of its own with the first file
	baseline := held()
	buf := memtest.Map(t, page)
	for range 20 {
		first, second := openWatching(t), open(t)
		require.Equal(t, 2, memmon.References())
		require.GreaterOrEqual(t, held(), baseline+3)
		watch(t, first, buf)
		watch(t, second, buf)
		first.Close()
		first.Close()
		require.Equal(t, 1, memmon.References())

		require.NoError(t, unix.Madvise(buf, unix.MADV_DONTNEED))
		require.True(t, heard(second, memmon.RangeOf(buf)))
		second.Close()
		require.Zero(t, memmon.References())
		require.Zero(t, watchedMappings(t, nil))
		require.Eventually(t, func() bool { return held() == baseline }, patience, pause)
	}
}

func TestEveryChangeIsHeardOnceItsCallReturns(t *testing.T) {
	for name, processors := range map[string]int{"one processor": 1, "four processors": 4} {
		for _, replacement := range memtest.Replacements {
			t.Run(name+"/"+replacement.Name, func(t *testing.T) {
				memtest.SetProcessors(t, processors)
				m, buf, spare := openWatching(t), memtest.Map(t, 4*page), memtest.Map(t, 4*page)
				for range 300 {
					w := watch(t, m, buf)
					heard(m, memmon.Range{})
					require.NoError(t, replacement.Apply(buf, spare))
					require.True(t, heard(m, memmon.RangeOf(buf)))
					w.Close()
				}
				require.Zero(t, watchedMappings(t, nil), "a watch was left behind")
			})
		}
	}
}

func TestFreeInCIsHeard(t *testing.T) {
	m := openWatching(t)
	buf := uffdtest.Malloc(64 << 20) // large enough for malloc to unmap it
	watch(t, m, buf)
	uffdtest.Free(buf)
	require.True(t, heard(m, memmon.RangeOf(buf)))
}

// The scavenger calls madvise while it holds the only processor.
func TestScavengerIsHeardWithOneProcessorDuringCollections(t *testing.T) {
	memtest.SetProcessors(t, 1)
	m := openWatching(t)
	memtest.Repeat(t, runtime.GC)
	for range 10 {
		garbage := make([]byte, 16<<20)
		garbage[0] = 1
		bounds, w := memmon.RangeOf(garbage), watch(t, m, garbage)
		heard(m, bounds)
		require.Eventually(t, func() bool {
			debug.FreeOSMemory()
			return heard(m, bounds)
		}, patience, pause)
		w.Close()
	}
}

func TestOverflowReportsEverything(t *testing.T) {
	m, quiet, noisy := openWatching(t), memtest.Map(t, page), memtest.Map(t, page)
	watch(t, m, quiet)
	watch(t, m, noisy)
	for noise, overflows := range map[int]bool{100: false, 5000: true} {
		require.NoError(t, unix.Madvise(quiet, unix.MADV_DONTNEED))
		for range noise {
			require.NoError(t, unix.Madvise(noisy, unix.MADV_DONTNEED))
		}
		var ranges []memmon.Range
		m.Drain(func(r memmon.Range) { ranges = append(ranges, r) })
		if overflows {
			require.Equal(t, []memmon.Range{{End: ^uintptr(0)}}, ranges)
		} else {
			require.Len(t, ranges, 1+noise)
			require.Equal(t, memmon.RangeOf(quiet), ranges[0])
		}
		require.False(t, m.Changed())
	}
}

func TestWatchingSplitsNoMapping(t *testing.T) {
	const pieces = 500
	m, buf, elsewhere := openWatching(t), memtest.Map(t, 2*pieces*page), memtest.Map(t, 2*pieces*page)
	var watches []*memmon.Watch
	for i := range pieces {
		watches = append(watches, watch(t, m, buf[2*i*page:][:100]))
	}
	for _, w := range watches[1:] {
		w.Close()
		w.Close()
	}
	all, watched := memtest.Mappings(t, buf)
	require.Equal(t, []int{1, 1}, []int{all, watched})

	require.NoError(t, memtest.Move(buf, elsewhere), "mremap fails on a mapping that was split")
	watches[0].Close()
	require.Zero(t, watchedMappings(t, nil))
}

func TestClosingOneWatchKeepsAnotherOnAMergedMapping(t *testing.T) {
	m, buf := openWatching(t), memtest.Map(t, 2*page)
	lower, upper := buf[:page], buf[page:]
	require.NoError(t, memtest.Unmap(upper))
	first := watch(t, m, lower)
	require.NoError(t, memtest.MapAgain(upper))
	second := watch(t, m, upper)

	first.Close()
	require.NoError(t, memtest.Unmap(upper))
	require.True(t, heard(m, memmon.RangeOf(upper)))
	second.Close()
	require.Zero(t, watchedMappings(t, nil))
}

func TestUnwatchableMemoryIsRefused(t *testing.T) {
	m := openWatching(t)
	file, _ := memtest.MapFile(t, page, false)
	shared, _ := memtest.MapFile(t, page, true)
	readOnly, holed := memtest.Map(t, 2*page), memtest.Map(t, 3*page)
	require.NoError(t, unix.Mprotect(readOnly[page:], unix.PROT_READ))
	require.NoError(t, memtest.Unmap(holed[page:2*page]))
	for reason, buf := range map[string][]byte{
		"file": file, "shared": shared, "read-only": readOnly, "not all listed": holed, "empty": nil,
	} {
		_, err := m.Watch(buf)
		require.ErrorIs(t, err, memmon.ErrUnwatchable)
		require.ErrorContains(t, err, reason)
	}
	require.Zero(t, watchedMappings(t, nil))
}

func TestDeniedUserfaultfdLeavesNotify(t *testing.T) {
	memtest.InChild(t, func() {
		memtest.DenyUserfaultfd(t)
		m, buf := open(t), memtest.Map(t, page)
		mode, reason := m.Mode()
		require.Equal(t, "manual", mode.String())
		require.ErrorIs(t, reason, unix.EPERM)
		_, err := m.Watch(buf)
		require.ErrorIs(t, err, memmon.ErrUnwatchable)

		memmon.Notify(memmon.RangeOf(buf))
		require.True(t, m.Settle())
		require.True(t, heard(m, memmon.RangeOf(buf)))
	})
}

func TestClosedMonitorRefusesWork(t *testing.T) {
	m := open(t)
	m.Close()
	_, err := m.Watch(make([]byte, 1))
	require.ErrorIs(t, err, fs.ErrClosed)
	require.False(t, m.Settle())
	memmon.Notify(memmon.Range{Start: 1, End: 2})
	m.Drain(func(memmon.Range) { t.Error("heard a change after Close") })
}

func TestStartAndStopAmidUnmapping(t *testing.T) {
	memtest.NeedUserfaultfd(t)
	buf := memtest.Map(t, 4*page)
	memtest.Repeat(t, func() { assert.NoError(t, unix.Madvise(buf, unix.MADV_DONTNEED)) })
	memtest.Repeat(t, func() { uffdtest.Free(uffdtest.Malloc(1 << 20)) })
	var users sync.WaitGroup
	for range 2 {
		users.Go(func() {
			for range 100 {
				m, err := memmon.Open()
				if assert.NoError(t, err) {
					_, err = m.Watch(buf)
					assert.NoError(t, err)
					m.Close()
				}
			}
		})
	}
	users.Wait()
	require.Zero(t, memmon.References())
}

var global [64]byte

func TestInGoHeap(t *testing.T) {
	for _, size := range []int{2, 100, 1 << 20} {
		require.True(t, memmon.InGoHeap(make([]byte, size)[size/2:]))
	}
	fromC := uffdtest.Malloc(100)
	defer uffdtest.Free(fromC)
	for _, buf := range [][]byte{nil, global[:], fromC, memtest.Map(t, page)} {
		require.False(t, memmon.InGoHeap(buf))
	}
}
