// Package bulk copies payloads between a caller's memory and a link's.
//
// Such a copy mostly reads or overwrites cache lines that another core holds. Go's own copy, which on
// AMD processors is always a loop of vector moves, first fetches each line that it is about to overwrite;
// between cores that share no cache, the processor's string instruction is three to five times as fast.
package bulk

import "unsafe"

// Copy is the built-in copy for slices that do not overlap.
func Copy(dst, src []byte) int {
	if raceDetector {
		return copy(dst, src)
	}
	return move(dst, src)
}

// CopyUnseen is a Copy that the race detector does not see. A peer's access to a region is ordered by
// means that the detector cannot know of, so it must be as invisible as a card's.
func CopyUnseen(dst, src []byte) int { return move(dst, src) }

// prefetchSize is as much as pays: past it the processor finds the rest by itself.
const prefetchSize = 4096

// Prefetch starts to fetch p, which is about to be copied.
func Prefetch(p []byte) {
	prefetch(start(p), uintptr(min(len(p), prefetchSize)))
}

func start(p []byte) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(p)) }

//go:linkname memmove runtime.memmove
//go:noescape
func memmove(to, from unsafe.Pointer, n uintptr)
