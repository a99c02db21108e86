//go:build !weft_portable

package bell

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Bell is an epoll set of one-shot watches, which is itself in the netpoller.
type Bell struct {
	file  *os.File
	conn  syscall.RawConn
	ready func(fd uintptr) bool

	mu           sync.RWMutex // keeps the descriptors open
	epoll, timer int          // Go's own timers are good only to a millisecond
	closed       bool
}

// New returns a bell that watches nothing.
func New() (*Bell, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("create an epoll set: %w", err)
	}
	_ = unix.SetNonblock(epoll, true) // cannot fail on a new descriptor
	b := &Bell{file: os.NewFile(uintptr(epoll), "bell"), epoll: epoll, ready: drain}
	b.conn, _ = b.file.SyscallConn() // fails only on a nil file
	if b.timer, err = unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK); err != nil {
		return nil, errors.Join(fmt.Errorf("create a timer: %w", err), b.file.Close())
	}
	if err := unix.EpollCtl(epoll, unix.EPOLL_CTL_ADD, b.timer, &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLET}); err != nil {
		b.Close()
		return nil, fmt.Errorf("watch a timer: %w", err)
	}
	return b, nil
}

func drain(epoll uintptr) bool {
	var events [8]unix.EpollEvent
	n, _, _ := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, epoll, uintptr(unsafe.Pointer(&events)), uintptr(len(events)), 0, 0, 0)
	return n != 0
}

// Watch rings once fd is ready, at once if it is so now. It replaces an earlier watch of fd.
func (b *Bell) Watch(fd int, interest Interest) error {
	event := unix.EpollEvent{Events: unix.EPOLLONESHOT}
	if interest&Readable != 0 {
		event.Events |= unix.EPOLLIN
	}
	if interest&Writable != 0 {
		event.Events |= unix.EPOLLOUT
	}
	b.mu.RLock()
	defer b.mu.RUnlock()
	if b.closed {
		return nil
	}
	err := unix.EpollCtl(b.epoll, unix.EPOLL_CTL_MOD, fd, &event)
	if errors.Is(err, unix.ENOENT) {
		err = unix.EpollCtl(b.epoll, unix.EPOLL_CTL_ADD, fd, &event)
	}
	return os.NewSyscallError("epoll_ctl", err)
}

// Forget ends any watch of fd. It must come before fd is closed.
func (b *Bell) Forget(fd int) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	if !b.closed {
		_ = unix.EpollCtl(b.epoll, unix.EPOLL_CTL_DEL, fd, nil) // ENOENT is as good
	}
}

// Alarm rings after d, in place of any earlier alarm. Zero only cancels.
func (b *Bell) Alarm(d time.Duration) {
	spec := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}
	b.mu.RLock()
	defer b.mu.RUnlock()
	if !b.closed {
		_, _, _ = unix.RawSyscall6(unix.SYS_TIMERFD_SETTIME, uintptr(b.timer), 0, uintptr(unsafe.Pointer(&spec)), 0, 0, 0)
	}
}

// Ring ends the current Wait, or else the next one.
func (b *Bell) Ring() { _ = b.file.SetReadDeadline(time.Unix(0, 1)) }

// Wait sleeps until the bell rings. It reports false once the bell is closed.
func (b *Bell) Wait() bool {
	err := b.conn.Read(b.ready)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = b.file.SetReadDeadline(time.Time{})
	}
	return err == nil
}

// Close ends Wait. It is idempotent.
func (b *Bell) Close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.closed {
		b.closed = true
		_, _ = b.file.Close(), unix.Close(b.timer) // neither holds data
	}
}
