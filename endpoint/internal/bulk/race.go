//go:build race

package bulk

import (
	"runtime"
	"unsafe"
)

// Reading tells the race detector that the caller reads p.
func Reading(p []byte) { runtime.RaceReadRange(start(p), len(p)) }

// links stands for every link, as package syscall has one such variable for every descriptor.
var links int64

// Sending tells the race detector that what this goroutine has done so far precedes what it sends.
func Sending() { runtime.RaceReleaseMerge(unsafe.Pointer(&links)) }

// Received tells it that what was sent, and has now been received, precedes what this goroutine does next.
func Received() { runtime.RaceAcquire(unsafe.Pointer(&links)) }

// Add is atomic.AddUint64 for memory that may fault. The race detector's own would fault in C, which is fatal.
func Add(word *uint64, delta uint64) uint64

// CompareAndSwap is likewise atomic.CompareAndSwapUint64.
func CompareAndSwap(word *uint64, want, next uint64) bool
