package bulk

import (
	"unsafe"

	"golang.org/x/sys/cpu"
)

// stringSize is the least that makes up for the string instruction's slow start.
const stringSize = 1536

func publish(to, from unsafe.Pointer, n uintptr) {
	if n >= stringSize && cpu.X86.HasERMS {
		moveString(to, from, n)
	} else {
		memmove(to, from, n)
	}
}

//go:noescape
func moveString(to, from unsafe.Pointer, n uintptr)

//go:noescape
func prefetch(p unsafe.Pointer, n uintptr)
