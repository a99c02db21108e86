//go:build !race

package bulk

// Reading tells the race detector that the caller reads p.
func Reading([]byte) {}

// Sending tells the race detector that what this goroutine has done so far precedes what it sends.
func Sending() {}

// Received tells it that what was sent, and has now been received, precedes what this goroutine does next.
func Received() {}
