//go:build race

package bulk

import "runtime"

// Reading tells the race detector that the caller reads p.
func Reading(p []byte) { runtime.RaceReadRange(start(p), len(p)) }
