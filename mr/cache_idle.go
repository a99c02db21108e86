package mr

import (
	"container/heap"
)

const notQueued = -1

// idleHeap finds the least recently used idle entry. A hit leaves the heap alone,
// which would cost cache misses; oldest puts things right when it is asked.
type idleHeap []*Entry

// touch records that e became idle at time now.
func (h *idleHeap) touch(e *Entry, now uint64) {
	e.used = now
	if e.slot == notQueued {
		e.queued = now
		heap.Push(h, e)
	}
}

func (h *idleHeap) oldest() *Entry {
	for len(*h) > 0 {
		switch e := (*h)[0]; {
		case e.users > 0:
			heap.Pop(h)
		case e.queued != e.used:
			e.queued = e.used
			heap.Fix(h, 0)
		default:
			return e
		}
	}
	return nil
}

func (h *idleHeap) Len() int           { return len(*h) }
func (h *idleHeap) Less(i, j int) bool { return (*h)[i].queued < (*h)[j].queued }

func (h *idleHeap) Swap(i, j int) {
	s := *h
	s[i], s[j] = s[j], s[i]
	s[i].slot, s[j].slot = int32(i), int32(j)
}

func (h *idleHeap) Push(x any) {
	e := x.(*Entry)
	e.slot = int32(len(*h))
	*h = append(*h, e)
}

func (h *idleHeap) Pop() any {
	last := len(*h) - 1
	e := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	e.slot = notQueued
	return e
}
