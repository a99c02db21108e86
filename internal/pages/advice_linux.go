package pages

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// PreferHuge asks for transparent huge pages. A kernel without them refuses, which changes nothing.
func PreferHuge(b []byte) { _ = unix.Madvise(b, unix.MADV_HUGEPAGE) }

// Discard gives the pages of b, which starts on a page, back to the system. Its contents become undefined.
func Discard(b []byte) { _ = unix.Madvise(b, unix.MADV_DONTNEED) }

// ReadOnly reports whether the kernel, from Linux 5.14 on, knows the first page of b not to be writable.
func ReadOnly(b []byte) bool {
	refuses := func(size uintptr) bool {
		page := uintptr(unsafe.Pointer(unsafe.SliceData(b))) &^ uintptr(os.Getpagesize()-1)
		_, _, errno := unix.Syscall(unix.SYS_MADVISE, page, size, unix.MADV_POPULATE_WRITE)
		return errno == unix.EINVAL
	}
	return refuses(1) && !refuses(0) // an older kernel refuses both
}
