//go:build !amd64

package bulk

import "unsafe"

func move(dst, src []byte) int {
	n := min(len(dst), len(src))
	memmove(start(dst), start(src), uintptr(n))
	return n
}

func prefetch(unsafe.Pointer, uintptr) {}
