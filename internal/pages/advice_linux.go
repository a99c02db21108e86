package pages

import "golang.org/x/sys/unix"

// PreferHuge asks for transparent huge pages. A kernel without them refuses, which changes nothing.
func PreferHuge(b []byte) { _ = unix.Madvise(b, unix.MADV_HUGEPAGE) }

// Discard gives the pages of b, which starts on a page, back to the system. Its contents become undefined.
func Discard(b []byte) { _ = unix.Madvise(b, unix.MADV_DONTNEED) }
