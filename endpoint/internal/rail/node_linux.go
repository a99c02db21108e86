package rail

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// nodeOf returns the NUMA node of the page at addr, or -1.
func nodeOf(addr uintptr) int {
	const nodeOfAddress = 1 | 2 // MPOL_F_NODE | MPOL_F_ADDR
	var node int32
	if _, _, errno := unix.Syscall6(unix.SYS_GET_MEMPOLICY, uintptr(unsafe.Pointer(&node)), 0, 0, addr, nodeOfAddress, 0); errno != 0 {
		return -1
	}
	return int(node)
}
