//go:build unix && (!linux || weft_portable)

package waker

import (
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// A watch waits in the netpoller on its own copy of a descriptor.
type watch struct {
	file        *os.File
	read, write chan struct{}
	running     sync.WaitGroup
}

func newWatch(fd int, fire func()) (*watch, error) {
	own, err := duplicate(fd)
	if err != nil {
		return nil, os.NewSyscallError("dup", err)
	}
	_ = unix.SetNonblock(own, true) // cannot fail on a new descriptor
	w := &watch{file: os.NewFile(uintptr(own), "watch"), read: make(chan struct{}, 1), write: make(chan struct{}, 1)}
	conn, _ := w.file.SyscallConn() // fails only on a nil file
	w.running.Go(func() { relay(w.read, conn.Read, unix.POLLIN, fire) })
	w.running.Go(func() { relay(w.write, conn.Write, unix.POLLOUT, fire) })
	return w, nil
}

func relay(armed chan struct{}, await func(func(uintptr) bool) error, events int16, fire func()) {
	ready := func(fd uintptr) bool {
		n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: events}}, 0)
		return n != 0
	}
	for range armed {
		_ = await(ready) // after an error the link finds the cause itself
		fire()
	}
}

func (w *watch) arm(interest Interest) {
	if interest&Readable != 0 {
		signal(w.read)
	}
	if interest&Writable != 0 {
		signal(w.write)
	}
}

func (w *watch) close() {
	close(w.read)
	close(w.write)
	_ = w.file.Close() // only a copy
	w.running.Wait()
}
