//go:build !race

package bulk

import (
	"io"
	"sync/atomic"
)

// Reading tells the race detector that the caller reads p.
func Reading([]byte) {}

// Sending tells the race detector that what this goroutine has done so far precedes what it sends.
func Sending() {}

// Received tells it that what was sent, and has now been received, precedes what this goroutine does next.
func Received() {}

// Read is r.Read, unseen by the race detector.
func Read(r io.Reader, p []byte) (int, error) { return r.Read(p) }

// Write is w.Write, likewise.
func Write(w io.Writer, p []byte) error {
	_, err := w.Write(p)
	return err
}

// Add is atomic.AddUint64 for memory that may fault.
func Add(word *uint64, delta uint64) uint64 { return atomic.AddUint64(word, delta) }

// CompareAndSwap is likewise atomic.CompareAndSwapUint64.
func CompareAndSwap(word *uint64, want, next uint64) bool {
	return atomic.CompareAndSwapUint64(word, want, next)
}
