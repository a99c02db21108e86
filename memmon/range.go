package memmon

import (
	"runtime"
	"unsafe"
)

// A Range is the addresses from Start up to but not including End.
type Range struct{ Start, End uintptr }

// RangeOf returns the addresses of buf, which must not be on a goroutine's stack.
func RangeOf(buf []byte) Range {
	start := uintptr(unsafe.Pointer(unsafe.SliceData(buf)))
	return Range{start, start + uintptr(len(buf))}
}

// Overlaps reports whether r and other, neither empty, share an address.
func (r Range) Overlaps(other Range) bool { return r.Start < other.End && other.Start < r.End }

// InGoHeap reports whether Go's allocator owns buf. The runtime never unmaps or
// discards such memory while something refers to it.
func InGoHeap(buf []byte) (yes bool) {
	if len(buf) == 0 {
		return false
	}
	// The runtime has no such query, but attaches cleanups only to its own objects. It
	// panics on foreign memory, and returns the zero Cleanup for a global variable.
	defer func() { _ = recover() }()
	cleanup := runtime.AddCleanup(&buf[0], func(struct{}) {}, struct{}{})
	cleanup.Stop()
	runtime.KeepAlive(buf)
	return cleanup != runtime.Cleanup{}
}
