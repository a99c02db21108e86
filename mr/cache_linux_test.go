package mr_test

import (
	"bytes"
	"encoding/binary"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/memtest"
	"github.com/weft/weft/mr"
)

func TestCacheNeverServesReplacedPages(t *testing.T) {
	memtest.NeedUserfaultfd(t)
	for _, replacement := range memtest.Replacements {
		t.Run(replacement.Name, func(t *testing.T) {
			const rounds = 1250
			d, buf, spare := &snapshotDevice{}, memtest.Map(t, 4*pageSize), memtest.Map(t, 4*pageSize)
			c := openCache(t, d, mr.CacheConfig{})
			for round := range uint64(rounds) {
				binary.NativeEndian.PutUint64(pageOf(buf, 2), round)
				require.True(t, bytes.Equal(buf, sendThrough(t, c, d, buf)), "round %d", round)
				require.NoError(t, replacement.Apply(buf, spare))
			}
			require.Equal(t, mr.CacheStats{Misses: rounds, Invalidations: rounds}, c.Stats())
			_, watched := memtest.Mappings(t, nil)
			require.Zero(t, watched)
		})
	}
}

// One thread's mmap gets the address that another's munmap has freed but not yet reported.
func TestCacheIsRightWhenAnAddressIsReusedDuringMunmap(t *testing.T) {
	memtest.NeedUserfaultfd(t)
	memtest.SetProcessors(t, 4)
	d := &snapshotDevice{}
	c := openCache(t, d, mr.CacheConfig{})
	var stamps, stale atomic.Uint64
	var users sync.WaitGroup
	for range 4 {
		users.Go(func() {
			for range 1000 {
				at, err := unix.MmapPtr(-1, 0, nil, uintptr(pageSize), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
				if !assert.NoError(t, err) {
					return
				}
				buf := unsafe.Slice((*byte)(at), pageSize)
				binary.NativeEndian.PutUint64(buf, stamps.Add(1))
				if e, err := c.Acquire(buf); assert.NoError(t, err) {
					if !bytes.Equal(buf, d.read(e, buf)) {
						stale.Add(1)
					}
					e.Release()
				}
				assert.NoError(t, memtest.Unmap(buf))
			}
		})
	}
	users.Wait()
	require.Zero(t, stale.Load())
}

func TestCacheHitsMappedMemoryAndFollowsMadviseOfTheGoHeap(t *testing.T) {
	memtest.NeedUserfaultfd(t)
	for _, buf := range [][]byte{memtest.Map(t, 4*pageSize), heapPages(4)} {
		d := &snapshotDevice{}
		c := openCache(t, d, mr.CacheConfig{})
		buf[0] = 1
		for range 10 {
			sendThrough(t, c, d, buf)
		}
		require.NotZero(t, c.Stats().Hits)
		require.NoError(t, unix.Madvise(buf, unix.MADV_DONTNEED))
		require.Equal(t, make([]byte, len(buf)), sendThrough(t, c, d, buf))
	}
}

func TestChangeDuringRegistrationIsNotCached(t *testing.T) {
	memtest.NeedUserfaultfd(t)
	d, buf := &snapshotDevice{}, memtest.Map(t, pageSize)
	c := openCache(t, d, mr.CacheConfig{})
	d.during = func() {
		require.NoError(t, unix.Madvise(buf, unix.MADV_DONTNEED))
		c.Stats() // another caller takes the event
	}
	sendThrough(t, c, d, buf)
	require.Equal(t, mr.CacheStats{Misses: 1, Uncached: 1}, c.Stats())
}

func TestFilesAndReadOnlyMemoryAreNotCached(t *testing.T) {
	d := &snapshotDevice{}
	c := openCache(t, d, mr.CacheConfig{})
	readOnly := memtest.Map(t, pageSize)
	require.NoError(t, unix.Mprotect(readOnly, unix.PROT_READ))
	onDisk, _ := memtest.MapFile(t, pageSize, false)
	inMemory, _ := memtest.MapFile(t, pageSize, true)
	for _, buf := range [][]byte{readOnly, onDisk, inMemory} {
		require.Equal(t, buf, sendThrough(t, c, d, buf))
	}
	require.Equal(t, mr.CacheStats{Misses: 3, Uncached: 3}, c.Stats())
}

func TestWithoutUserfaultfdOnlyTheGoHeapIsCached(t *testing.T) {
	memtest.InChild(t, func() {
		memtest.DenyUserfaultfd(t)
		d := &snapshotDevice{}
		c := openCache(t, d, mr.CacheConfig{})
		mapped, heap := memtest.Map(t, pageSize), heapPages(1)
		for range 2 {
			require.Equal(t, mapped, sendThrough(t, c, d, mapped))
			require.Equal(t, heap, sendThrough(t, c, d, heap))
		}
		size := int64(pageSize)
		require.Equal(t, mr.CacheStats{Hits: 1, Misses: 3, Uncached: 2, Entries: 1, CachedBytes: size, PinnedBytes: size}, c.Stats())
	})
}

func TestDefaultCachesShareHalfOfTheMemlockLimit(t *testing.T) {
	memtest.InChild(t, func() {
		memtest.LimitMemlock(t, uint64(16*pageSize))
		first, second, buf := &snapshotDevice{}, &snapshotDevice{}, heapPages(20)
		caches := map[*snapshotDevice]*mr.Cache{}
		for _, d := range []*snapshotDevice{first, second} {
			caches[d] = openCache(t, d, mr.CacheConfig{})
			for i := range 20 {
				sendThrough(t, caches[d], d, pageOf(buf, i))
			}
			require.Equal(t, int64(8*pageSize), mr.Pinned())
		}
		require.InDelta(t, 4, first.registrations(), 1)

		sendThrough(t, caches[first], first, buf[:9*pageSize])
		require.Equal(t, int64(8*pageSize), mr.Pinned(), "a slice that cannot be cached evicted others")
	})
}

func TestMemlockErrorNamesTheLimitAndSparesTheCaches(t *testing.T) {
	memtest.InChild(t, func() {
		limit := 16 * os.Getpagesize()
		memtest.LimitMemlock(t, uint64(limit))
		d := &snapshotDevice{room: limit}
		c := openCache(t, d, mr.CacheConfig{})
		sendThrough(t, c, d, heapPages(1))

		_, err := c.Acquire(heapPages(17))
		var refusal *mr.MemlockError
		require.ErrorAs(t, err, &refusal)
		want := mr.MemlockError{Requested: int64(17 * pageSize), Pinned: int64(pageSize), Limit: int64(limit), Err: syscall.ENOMEM}
		require.Equal(t, want, *refusal)
		require.ErrorContains(t, err, "ulimit -l")
		require.Equal(t, 1, c.Stats().Entries)
	})
}
