package ofi

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// openLocked opens path with a lock that lasts until it is closed, unless another holds that.
func openLocked(path string) (*os.File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return nil, errors.Join(os.NewSyscallError("flock", err), file.Close())
	}
	return file, nil
}
