//go:build linux && cgo

package memory

import (
	"bytes"
	"runtime"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/cgo/uffd/uffdtest"
	"github.com/weft/weft/internal/memtest"
	"github.com/weft/weft/memmon"
	"github.com/weft/weft/mr"
)

func requireMode(t *testing.T, want memmon.Mode) {
	monitor, err := memmon.Open()
	require.NoError(t, err)
	defer monitor.Close()
	mode, reason := monitor.Mode()
	require.Equal(t, want, mode, reason)
}

// eachEnvironment runs test as it is, with one processor, and with userfaultfd denied.
func eachEnvironment(t *testing.T, test func(*testing.T, memmon.Mode)) {
	t.Run("plain", func(t *testing.T) {
		requireMode(t, memmon.Userfaultfd)
		test(t, memmon.Userfaultfd)
	})
	t.Run("one processor", func(t *testing.T) {
		memtest.SetProcessors(t, 1)
		test(t, memmon.Userfaultfd)
	})
	t.Run("denied", func(t *testing.T) {
		memtest.InChild(t, func() {
			memtest.DenyUserfaultfd(t)
			requireMode(t, memmon.Manual)
			test(t, memmon.Manual)
		})
	})
}

func middle(buf []byte) []byte { return buf[len(buf)/2:][:page] }

// staleRounds maps, fills, sends and replaces, and counts the rounds in which wrong
// bytes arrived. Each round sends the page that every replacement affects.
func staleRounds(t *testing.T, send sender, replacement memtest.Replacement, size, rounds int) (stale int) {
	buf, spare := memtest.Map(t, size), memtest.Map(t, size)
	for round := range rounds {
		fill(middle(buf), round)
		if !bytes.Equal(middle(buf), send(buf, middle(buf))) {
			stale++
		}
		require.NoError(t, replacement.Apply(buf, spare))
	}
	return stale
}

func TestRDMACacheDeliversFreshBytes(t *testing.T) {
	eachEnvironment(t, func(t *testing.T, mode memmon.Mode) {
		eachBackend(t, func(t *testing.T, b backend) {
			d := b.connect(t, memtest.Map(t, mib))
			t.Run("replaced pages", func(t *testing.T) { testReplacedPages(t, d, mode) })
			t.Run("reads", func(t *testing.T) { testReads(t, d, mode) })
			t.Run("Go heap", func(t *testing.T) { testGoHeap(t, d) })
			t.Run("C heap", func(t *testing.T) { testCHeap(t, d) })
			t.Run("files", func(t *testing.T) { testFiles(t, d) })
		})
	})
}

func testReplacedPages(t *testing.T, d *device, mode memmon.Mode) {
	rounds := scaled(20)
	for _, replacement := range memtest.Replacements {
		cache := newCache(t, d, mr.CacheConfig{})
		require.Zero(t, staleRounds(t, d.through(t, cache), replacement, mib, rounds), replacement.Name)
		want := mr.CacheStats{Misses: uint64(rounds), Invalidations: uint64(rounds)}
		if mode == memmon.Manual {
			want.Invalidations, want.Uncached = 0, want.Invalidations
		}
		require.Equal(t, want, cache.Stats(), replacement.Name)
	}
}

// A stale destination loses what is read into it. Each mapping serves twice, for a hit.
func testReads(t *testing.T, d *device, mode memmon.Mode) {
	cache, buf := newCache(t, d, mr.CacheConfig{}), memtest.Map(t, mib)
	for round := range 4 {
		fill(d.target, round)
		entry, err := cache.Acquire(buf)
		require.NoError(t, err)
		d.move(buf, entry.Keys(), true)
		entry.Release()
		require.True(t, bytes.Equal(d.target, buf), "round %d", round)
		if round == 1 {
			require.NoError(t, memtest.Replacements[0].Apply(buf, nil))
		}
	}
	require.Equal(t, mode == memmon.Userfaultfd, cache.Stats().Hits > 0)
}

func testGoHeap(t *testing.T, d *device) {
	cache := newCache(t, d, mr.CacheConfig{MaxBytes: 128 * mib})
	send := d.through(t, cache)
	sendAndDrop := func(round int) memmon.Range {
		defer debug.FreeOSMemory()
		buf := make([]byte, 32*mib)
		for i, part := range [][]byte{buf[:page], buf[len(buf)-page:]} {
			fill(part, 2*round+i)
			require.True(t, bytes.Equal(part, send(buf, part)), "round %d", round)
		}
		return memmon.RangeOf(buf)
	}
	used := []memmon.Range{sendAndDrop(0), sendAndDrop(1)}
	require.EqualValues(t, 2, cache.Stats().Hits)
	require.False(t, used[0].Overlaps(used[1]), "memory that is cached was given out again")

	for recurred := false; !recurred; {
		require.Less(t, len(used), 20, "no address came back")
		require.NoError(t, cache.Flush())
		debug.FreeOSMemory()
		next := sendAndDrop(len(used))
		recurred, used = slices.ContainsFunc(used, next.Overlaps), append(used, next)
	}
}

func testCHeap(t *testing.T, d *device) {
	send := d.through(t, newCache(t, d, mr.CacheConfig{}))
	for round := range scaled(6) {
		buf := uffdtest.Malloc([]int{64 * kib, mib, 4 * mib}[round%3])
		fill(middle(buf), round)
		require.True(t, bytes.Equal(middle(buf), send(buf, middle(buf))), "round %d", round)
		uffdtest.Free(buf)
	}
}

// Truncation replaces the pages of a file, and userfaultfd says nothing.
func testFiles(t *testing.T, d *device) {
	cache := newCache(t, d, mr.CacheConfig{})
	send := d.through(t, cache)
	buf, file := memtest.MapFile(t, 4*page, true)
	for round := range 3 {
		fill(buf, round)
		require.True(t, bytes.Equal(buf, send(buf, buf)), "round %d", round)
		require.NoError(t, file.Truncate(0))
		require.NoError(t, file.Truncate(int64(len(buf))))
	}
	// A write after mprotect copies the page that a read-only registration holds.
	buf = memtest.Map(t, page)
	require.NoError(t, unix.Mprotect(buf, unix.PROT_READ))
	require.True(t, bytes.Equal(buf, send(buf, buf)))
	require.Equal(t, mr.CacheStats{Misses: 4, Uncached: 4}, cache.Stats())
	require.NoError(t, unix.Mprotect(buf, unix.PROT_READ|unix.PROT_WRITE))
	fill(buf, 0)
	require.True(t, bytes.Equal(buf, send(buf, buf)))
}

// The control: the same rounds, through a cache that never invalidates, all go wrong.
func TestRDMAWithoutInvalidationOldBytesArrive(t *testing.T) {
	eachBackend(t, func(t *testing.T, b backend) {
		d := b.connect(t, memtest.Map(t, page))
		for _, replacement := range memtest.Replacements {
			var cached mr.Registration
			send := func(buf, part []byte) []byte {
				if cached == nil {
					cached = kept(mr.Pin(d, buf, mr.Local))(t)
				}
				return d.write(part, cached.Keys())
			}
			require.Equal(t, 2, staleRounds(t, send, replacement, 4*page, 3), replacement.Name)
		}
	})
}

func TestRDMADomainsComeAndGoAmidAllocation(t *testing.T) {
	eachEnvironment(t, func(t *testing.T, _ memmon.Mode) {
		eachBackend(t, func(t *testing.T, b backend) {
			t.Run("load", func(t *testing.T) { b.openDomain(t) }) // the libraries, undisturbed
			pinned := kernelPinned(t)
			memtest.Repeat(t, runtime.GC)
			memtest.Repeat(t, func() { uffdtest.Free(uffdtest.Malloc(mib)) })
			for range scaled(10) {
				t.Run("domain", func(t *testing.T) {
					cache := newCache(t, b.openDomain(t), mr.CacheConfig{})
					mapped, fromC := memtest.Map(t, 4*page), uffdtest.Malloc(mib)
					for _, buf := range [][]byte{mapped, fromC[:page], make([]byte, 64*kib)} {
						if entry, err := cache.Acquire(buf); assert.NoError(t, err) {
							entry.Release()
						}
					}
					uffdtest.Free(fromC)
					require.NoError(t, memtest.Unmap(mapped))
				})
			}
			require.Zero(t, memmon.References())
			require.Equal(t, pinned, kernelPinned(t))
		})
	})
}
