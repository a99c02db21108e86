//go:build !race

package bulk

// Reading tells the race detector that the caller reads p.
func Reading([]byte) {}
