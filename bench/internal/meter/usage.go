package meter

import (
	"context"
	"runtime"
	"time"
)

// Usage is what the whole process has consumed.
type Usage struct {
	CPU    time.Duration `json:"cpu_ns"`
	Allocs uint64        `json:"allocs"`
}

// ReadUsage returns the usage so far. It stops the world briefly.
func ReadUsage() Usage {
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	return Usage{CPU: cpuTime(), Allocs: memory.Mallocs}
}

// Since returns what has been consumed since before.
func (u Usage) Since(before Usage) Usage {
	return Usage{CPU: u.CPU - before.CPU, Allocs: u.Allocs - before.Allocs}
}

// Per returns the microseconds of CPU time, and the allocations, for each of that many operations.
func (u Usage) Per(ops int64) (cpuUsec, allocs float64) {
	return u.CPU.Seconds() * 1e6 / float64(ops), float64(u.Allocs) / float64(ops)
}

// Allocate keeps the garbage collector at work until ctx ends, as a busy server does: each
// millisecond it replaces 256 KiB of a 16 MiB heap of small, linked objects.
func Allocate(ctx context.Context) {
	type object struct {
		next    *object
		payload [248]byte
	}
	var heap [64]*object
	tick := time.NewTicker(time.Millisecond)
	defer tick.Stop()
	for turn := 0; ctx.Err() == nil; turn++ {
		var list *object
		for range 1024 {
			list = &object{next: list, payload: [248]byte{byte(turn)}}
		}
		heap[turn%len(heap)] = list
		<-tick.C
	}
	runtime.KeepAlive(&heap)
}
