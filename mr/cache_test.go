package mr_test

import (
	"bytes"
	"math/rand/v2"
	"net"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/memmon"
	"github.com/weft/weft/mr"
)

func TestCacheHitsAnyPartOfAnEntryWithoutAllocating(t *testing.T) {
	d, buf := &snapshotDevice{}, heapPages(4)
	c := openCache(t, d, mr.CacheConfig{})
	for _, part := range [][]byte{buf, buf, buf[:1], buf[100:200], buf[len(buf)-1:]} {
		require.Equal(t, part, sendThrough(t, c, d, part))
	}
	size := int64(len(buf))
	require.Equal(t, mr.CacheStats{Hits: 4, Misses: 1, Entries: 1, CachedBytes: size, PinnedBytes: size}, c.Stats())
	require.Zero(t, testing.AllocsPerRun(100, func() {
		e, _ := c.Acquire(buf)
		e.Release()
	}))
}

func TestDisabledCacheRegistersEachTime(t *testing.T) {
	d, buf, references := &snapshotDevice{}, heapPages(1), memmon.References()
	c := openCache(t, d, mr.CacheConfig{Disabled: true})
	for range 3 {
		require.Equal(t, buf, sendThrough(t, c, d, buf))
		require.Zero(t, d.registrations())
	}
	require.Equal(t, mr.CacheStats{Misses: 3, Uncached: 3}, c.Stats())
	require.Equal(t, references, memmon.References())
}

func TestCacheCloseKeepsEntriesInUseAndReleasesTheMonitor(t *testing.T) {
	d, buf, references, pinned := &snapshotDevice{}, heapPages(2), memmon.References(), mr.Pinned()
	c := openCache(t, d, mr.CacheConfig{})
	sendThrough(t, c, d, pageOf(buf, 0))
	busy, err := c.Acquire(pageOf(buf, 1))
	require.NoError(t, err)
	require.NoError(t, c.Close())
	require.Equal(t, references, memmon.References())
	require.Equal(t, pageOf(buf, 1), d.read(busy, pageOf(buf, 1)))
	require.Equal(t, pinned+int64(pageSize), mr.Pinned())

	busy.Release()
	busy.Release()
	require.Equal(t, pinned, mr.Pinned())
	_, err = c.Acquire(buf)
	require.ErrorIs(t, err, net.ErrClosed)
	_, err = c.Acquire(nil)
	require.ErrorIs(t, err, syscall.EINVAL)
}

func TestCacheReportsAFailedDeregistration(t *testing.T) {
	d := &snapshotDevice{closeErr: syscall.EIO}
	c := openCache(t, d, mr.CacheConfig{})
	sendThrough(t, c, d, heapPages(1))
	require.ErrorIs(t, c.Flush(), syscall.EIO)
}

func TestCacheHoldsGoMemoryOnlyWhileItIsCached(t *testing.T) {
	d := &snapshotDevice{}
	c := openCache(t, d, mr.CacheConfig{})
	buf := heapPages(16)
	alive := weak.Make(&buf[0])
	sendThrough(t, c, d, buf)
	runtime.GC()
	require.NotNil(t, alive.Value())
	require.NoError(t, c.Flush())
	runtime.GC()
	require.Nil(t, alive.Value())
}

func TestIdleEntriesAgeOutButBusyOnesStay(t *testing.T) {
	d, buf := &snapshotDevice{}, heapPages(2)
	c := openCache(t, d, mr.CacheConfig{MaxIdle: time.Millisecond})
	for range 2 { // the timer stops in between
		busy, err := c.Acquire(pageOf(buf, 0))
		require.NoError(t, err)
		sendThrough(t, c, d, pageOf(buf, 1))
		require.Eventually(t, func() bool { return d.registrations() == 1 }, time.Minute, time.Millisecond)
		require.Equal(t, 1, c.Stats().Entries)
		busy.Release()
		require.Eventually(t, func() bool { return d.registrations() == 0 }, time.Minute, time.Millisecond)
	}
}

// modelCache is the cache as plainly as it can be put, over page numbers.
type modelCache struct {
	maxPages, maxEntries int
	entries              []*modelEntry // least recently released first
	stats                mr.CacheStats
}

type modelEntry struct{ start, end, users int }

func (m *modelCache) drop(counter *uint64, match func(*modelEntry) bool) {
	before := len(m.entries)
	m.entries = slices.DeleteFunc(m.entries, match)
	*counter += uint64(before - len(m.entries))
}

func (m *modelCache) pages() (n int) {
	for _, e := range m.entries {
		n += e.end - e.start
	}
	return n
}

func (m *modelCache) evictWhile(full func() bool) bool {
	for full() {
		i := slices.IndexFunc(m.entries, func(e *modelEntry) bool { return e.users == 0 })
		if i < 0 {
			return false
		}
		m.entries = slices.Delete(m.entries, i, i+1)
		m.stats.Evictions++
	}
	return true
}

func (m *modelCache) acquire(start, end int) *modelEntry {
	var hit *modelEntry
	for _, e := range m.entries {
		if e.start <= start && end <= e.end && (hit == nil || e.start > hit.start) {
			hit = e
		}
	}
	if hit != nil {
		m.stats.Hits++
		hit.users++
		return hit
	}
	m.stats.Misses++
	entry := &modelEntry{start, end, 1}
	if end-start <= m.maxPages && m.evictWhile(func() bool { return m.pages()+end-start > m.maxPages }) {
		m.drop(&m.stats.Evictions, func(e *modelEntry) bool { return start <= e.start && e.end <= end })
		if m.evictWhile(func() bool { return len(m.entries) >= m.maxEntries }) {
			m.entries = append(m.entries, entry)
			return entry
		}
	}
	m.stats.Uncached++
	return entry
}

func (m *modelCache) release(e *modelEntry) {
	e.users--
	if i := slices.Index(m.entries, e); i >= 0 && e.users == 0 {
		m.entries = append(slices.Delete(m.entries, i, i+1), e)
	}
}

func TestCacheAgreesWithAModel(t *testing.T) {
	for _, size := range []struct{ pages, maxPages, maxEntries int }{{24, 5, 3}, {64, 30, 8}, {2500, 9000, 600}} {
		rng := rand.New(rand.NewPCG(1, uint64(size.pages)))
		d, buf := &snapshotDevice{}, heapPages(size.pages)
		c := openCache(t, d, mr.CacheConfig{MaxBytes: int64(size.maxPages * pageSize), MaxEntries: size.maxEntries, MaxIdle: time.Hour})
		model := modelCache{maxPages: size.maxPages, maxEntries: size.maxEntries}
		var releases []func()
		canNotify := notifyWorks()
		for step := range 6000 {
			start := rng.IntN(size.pages)
			end := min(start+1+rng.IntN(3)*rng.IntN(4), size.pages)
			part := buf[start*pageSize : end*pageSize]
			switch choice := rng.IntN(100); {
			case step%2500 == 2499:
				require.NoError(t, c.Flush())
				model.entries = nil
			case choice < 4 && canNotify && model.stats.Misses > 0:
				memmon.Notify(memmon.RangeOf(part))
				model.drop(&model.stats.Invalidations, func(e *modelEntry) bool { return e.start < end && start < e.end })
			case len(releases) > rng.IntN(8):
				i := rng.IntN(len(releases))
				releases[i]()
				releases = slices.Delete(releases, i, i+1)
			default:
				e, err := c.Acquire(part)
				require.NoError(t, err)
				twin := model.acquire(start, end)
				releases = append(releases, func() {
					require.True(t, bytes.Equal(part, d.read(e, part)), "an entry in use was lost")
					e.Release()
					model.release(twin)
				})
			}
			got, want := c.Stats(), model.stats
			want.Entries, want.CachedBytes, want.PinnedBytes = len(model.entries), int64(model.pages()*pageSize), got.PinnedBytes
			require.Equal(t, want, got, "step %d of %+v", step, size)
		}
		for _, release := range releases {
			release()
		}
		require.Equal(t, int64(d.bytes), c.Stats().PinnedBytes)
		require.NoError(t, c.Close())
	}
}

func notifyWorks() bool {
	m, err := memmon.Open()
	if err == nil {
		m.Close()
	}
	return err == nil
}

func TestCacheLimitsHoldUnderConcurrentUse(t *testing.T) {
	const maxEntries, maxPages = 8, 20
	d, buf := &snapshotDevice{}, heapPages(64)
	c := openCache(t, d, mr.CacheConfig{MaxEntries: maxEntries, MaxBytes: int64(maxPages * pageSize)})
	var users sync.WaitGroup
	for seed := range uint64(16) {
		users.Go(func() {
			rng := rand.New(rand.NewPCG(seed, 0))
			for range 500 {
				part := buf[rng.IntN(60*pageSize):][:1+rng.IntN(4*pageSize)]
				e, err := c.Acquire(part)
				if !assert.NoError(t, err) {
					return
				}
				switch rng.IntN(50) {
				case 0:
					assert.NoError(t, c.Flush())
				case 1:
					memmon.Notify(memmon.RangeOf(part))
				}
				stats := c.Stats()
				assert.LessOrEqual(t, stats.Entries, maxEntries)
				assert.LessOrEqual(t, stats.CachedBytes, int64(maxPages*pageSize))
				assert.True(t, bytes.Equal(part, d.read(e, part)))
				e.Release()
			}
		})
	}
	users.Wait()
}

// holdingDevice's registrations point to their memory, as real ones do. It refuses a single byte.
type holdingDevice struct{ memory []byte }

func (holdingDevice) Keys() mr.Keys { return mr.Keys{} }
func (holdingDevice) Close() error  { return nil }

func (holdingDevice) RegisterMemory(m mr.Memory, _ mr.Access) (mr.Registration, error) {
	if len(m.Host) == 1 {
		return nil, syscall.EFAULT
	}
	return holdingDevice{memory: m.Host}, nil
}

func TestALiveEntryKeepsNoOtherMemoryAlive(t *testing.T) {
	c := mr.NewCache(holdingDevice{}, mr.CacheConfig{MaxEntries: 1})
	defer func() { require.NoError(t, c.Close()) }()
	use := func(size int) weak.Pointer[byte] {
		buf := make([]byte, 1000)
		if e, err := c.Acquire(buf[:size]); err == nil {
			e.Release()
		}
		return weak.Make(&buf[0])
	}
	refused, evicted, cached := use(1), use(2), use(2)
	runtime.GC()
	require.Nil(t, refused.Value())
	require.Nil(t, evicted.Value())
	require.NotNil(t, cached.Value())
}
