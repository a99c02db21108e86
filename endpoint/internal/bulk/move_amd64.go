package bulk

import (
	"unsafe"

	"golang.org/x/sys/cpu"
)

// stringSize is the least that makes up for the string instruction's slow start.
const stringSize = 1536

func move(dst, src []byte) int {
	n := min(len(dst), len(src))
	if n >= stringSize && cpu.X86.HasERMS {
		moveString(start(dst), start(src), uintptr(n))
	} else {
		memmove(start(dst), start(src), uintptr(n))
	}
	return n
}

//go:noescape
func moveString(to, from unsafe.Pointer, n uintptr)

//go:noescape
func prefetch(p unsafe.Pointer, n uintptr)
