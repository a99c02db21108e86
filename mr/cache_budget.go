package mr

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A cacheBudget caps the bytes that one cache, or several together, keep.
type cacheBudget struct {
	fixedLimit int64 // zero: follow the process's limits
	used       atomic.Int64
}

var (
	sharedBudget cacheBudget // of every cache without a MaxBytes
	openCaches   cacheSet
	retiring     atomic.Int64 // entries that have left a cache and are about to be unpinned
)

// limit leaves half of what may be pinned to regions, queues and uncached transfers.
func (b *cacheBudget) limit() int64 {
	if b.fixedLimit > 0 {
		return b.fixedLimit
	}
	return min(pinnableBytes()/2, hostMemory()/4)
}

// reserve charges size bytes for c, evicting idle entries to make room. It reports
// false if entries in use leave none.
func (b *cacheBudget) reserve(c *Cache, size int64) bool {
	limit := b.limit()
	for {
		used := b.used.Load()
		if excess := used + size - limit; excess > 0 {
			sharers := []*Cache{c}
			if b == &sharedBudget {
				sharers = slices.DeleteFunc(openCaches.largestFirst(), func(c *Cache) bool { return c.budget != b })
			}
			if !shedFrom(sharers, excess) {
				return false
			}
		} else if b.used.CompareAndSwap(used, used+size) {
			return true
		}
	}
}

func shedFrom(caches []*Cache, want int64) bool {
	var freed int64
	for _, c := range caches {
		if freed < want {
			freed += c.shed(want - freed)
		}
	}
	return freed > 0
}

// reclaim unpins idle entries of any cache until want bytes are free, and reports
// whether a registration that hit the locked-memory limit is worth another try.
func reclaim(want int64) bool {
	if shedFrom(openCaches.largestFirst(), want) {
		return true
	}
	// Another goroutine may have just taken the last idle entries, and not yet closed them.
	const pause, patience = 200 * time.Microsecond, 250
	waits := 0
	for ; waits < patience && retiring.Load() > 0; waits++ {
		time.Sleep(pause)
	}
	return waits > 0
}

type cacheSet struct {
	mu     sync.Mutex
	caches []*Cache
}

func (s *cacheSet) add(c *Cache) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.caches = append(s.caches, c)
}

func (s *cacheSet) remove(c *Cache) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.caches = slices.DeleteFunc(s.caches, func(other *Cache) bool { return other == c })
}

// largestFirst orders the caches so that taking from the front evens them out.
func (s *cacheSet) largestFirst() []*Cache {
	s.mu.Lock()
	caches := slices.Clone(s.caches)
	s.mu.Unlock()
	sizes := make(map[*Cache]int64, len(caches))
	for _, c := range caches {
		c.mu.Lock()
		sizes[c] = c.stats.CachedBytes
		c.mu.Unlock()
	}
	slices.SortFunc(caches, func(a, b *Cache) int { return cmp.Compare(sizes[b], sizes[a]) })
	return caches
}
