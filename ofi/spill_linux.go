package ofi

import "golang.org/x/sys/unix"

// reserve maps size bytes that take memory only once they are written.
func reserve(size int) ([]byte, error) {
	area, err := unix.Mmap(-1, 0, size, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return nil, err
	}
	// After mlockall, making it writable would fill it.
	if err = unix.Munlock(area); err == nil {
		err = unix.Mprotect(area, unix.PROT_READ|unix.PROT_WRITE)
	}
	if err != nil {
		_ = unix.Munmap(area) // it was just mapped
		return nil, err
	}
	_ = unix.Madvise(area, unix.MADV_DONTDUMP) // only a saving
	return area, nil
}

func discard(part []byte) { _ = unix.Madvise(part, unix.MADV_DONTNEED) } // only a saving
