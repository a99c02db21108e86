package netpoll

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// duplicate returns a copy of fd that is entered in the poller.
func duplicate(fd int) (*os.File, error) {
	dup, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("duplicate wait descriptor", err)
	}
	if err := unix.SetNonblock(dup, true); err != nil {
		return nil, errors.Join(os.NewSyscallError("make wait descriptor non-blocking", err), unix.Close(dup))
	}
	return os.NewFile(uintptr(dup), "wait descriptor"), nil
}

// readable errs towards true, which costs only another look at the queue.
func readable(fd uintptr) bool {
	fds := [1]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
	n, err := unix.Poll(fds[:], 0)
	return n > 0 || err != nil
}
