package mr

import (
	"slices"
	"sync"
	"sync/atomic"
)

// index finds regions by address. Every operation looks in it and few change it,
// so a change copies the list and a lookup takes no lock.
type index struct {
	mu   sync.Mutex
	list atomic.Pointer[[]extent] // by start
}

type extent struct {
	start  uintptr
	reach  uintptr // the highest end among this region and those before it
	region *Region
}

func (x *index) extents() []extent {
	if list := x.list.Load(); list != nil {
		return *list
	}
	return nil
}

func (x *index) add(r *Region) {
	x.mu.Lock()
	defer x.mu.Unlock()
	old := x.extents()
	at := startingUpTo(old, r.start)
	x.publish(slices.Concat(old[:at], []extent{{start: r.start, region: r}}, old[at:]), at)
}

func (x *index) remove(r *Region) {
	x.mu.Lock()
	defer x.mu.Unlock()
	old := x.extents()
	for at := startingUpTo(old, r.start) - 1; at >= 0 && old[at].start == r.start; at-- {
		if old[at].region == r {
			x.publish(slices.Concat(old[:at], old[at+1:]), at)
			return
		}
	}
}

func (x *index) publish(list []extent, changed int) {
	for i := changed; i < len(list); i++ {
		list[i].reach = list[i].start + uintptr(list[i].region.size)
		if i > 0 {
			list[i].reach = max(list[i].reach, list[i-1].reach)
		}
	}
	x.list.Store(&list)
}

// startingUpTo counts the extents that start at or before addr.
func startingUpTo(list []extent, addr uintptr) int {
	low, high := 0, len(list)
	for low < high {
		if middle := (low + high) / 2; list[middle].start <= addr {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low
}

func search(list []extent, p []byte) *Region {
	start := address(p)
	if len(list) == 0 || len(p) == 0 || start < list[0].start {
		return nil
	}
	end := start + uintptr(len(p))
	for i := startingUpTo(list, start) - 1; i >= 0 && list[i].reach >= end; i-- {
		if list[i].region.Contains(p) {
			return list[i].region
		}
	}
	return nil
}
