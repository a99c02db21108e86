package fi

import (
	"strconv"
	"syscall"
)

// An Errno is an error number of libfabric's own. Those that it shares with the
// system are reported as syscall.Errno.
type Errno int

// The numbers that callers act on.
const (
	ErrTruncated Errno = 265
	ErrNoKey     Errno = 266
)

const firstErrno = 256

var errnoText = [...]string{
	"unspecified provider error",
	"buffer too small",
	"not allowed in this state",
	"an error entry is waiting",
	"unsupported flags",
	"no event queue",
	"wrong domain",
	"no completion queue",
	"checksum mismatch",
	"message truncated",
	"key not available",
	"no address vector",
	"queue overrun",
	"receiver not ready",
	"no registrations left",
}

func (e Errno) Error() string {
	if i := int(e) - firstErrno; i >= 0 && i < len(errnoText) {
		return errnoText[i]
	}
	return "libfabric error " + strconv.Itoa(int(e))
}

// ErrorOf returns the error of a status of either sign, or nil for zero. It allocates
// nothing for the system's numbers.
func ErrorOf(status int) error {
	number := max(status, -status)
	switch {
	case number == 0:
		return nil
	case number < firstErrno:
		return syscall.Errno(number)
	}
	return Errno(number)
}
