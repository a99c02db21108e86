//go:build !linux

package rail

func nodeOf(uintptr) int { return -1 }
