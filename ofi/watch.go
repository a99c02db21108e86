package ofi

import (
	"sync"

	"github.com/weft/weft/memmon"
)

// maxWatches bounds the watches kept for libfabric's cache. Version 1.17 never says that
// it has dropped an entry, so at this many the cache is emptied instead.
const maxWatches = 4096

// A watchList holds a watch on every range that libfabric's cache may hold.
type watchList struct {
	mu      sync.Mutex
	byRange map[memmon.Range]*memmon.Watch
}

// register calls native, which registers buf, and tells it whether libfabric may use its
// cache: buf is watched, and the cache has heard of every change so far.
func (e *export) register(buf []byte, native func(watched bool) error) error {
	if !e.caching || len(buf) == 0 {
		return native(false)
	}
	w := &e.watches
	w.mu.Lock()
	defer w.mu.Unlock()
	settled := e.framework.Settle()
	var gone []memmon.Range
	e.framework.Drain(func(r memmon.Range) { gone = append(gone, r) })
	for _, changed := range gone {
		for r := range w.byRange {
			if r.Overlaps(changed) {
				e.drop(r)
			}
		}
	}
	return native(settled && e.watch(buf))
}

func (e *export) watch(buf []byte) bool {
	w, r := &e.watches, memmon.RangeOf(buf)
	if w.byRange[r] != nil {
		return true
	}
	if len(w.byRange) == maxWatches {
		e.dropAll()
	}
	watch, err := e.framework.Watch(buf)
	if err != nil {
		return false
	}
	if w.byRange == nil {
		w.byRange = map[memmon.Range]*memmon.Watch{}
	}
	w.byRange[r] = watch
	return true
}

func (e *export) dropAll() {
	for r := range e.watches.byRange {
		e.drop(r)
	}
}

// drop makes the cache forget r before its watch ends.
func (e *export) drop(r memmon.Range) {
	e.native.Notify(r.Start, r.End-r.Start)
	e.watches.byRange[r].Close()
	delete(e.watches.byRange, r)
}
