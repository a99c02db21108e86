//go:build !weft_portable

package waker

import (
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// staysArmed says that a Socket's watch outlasts its events.
const staysArmed = true

// A Set is an epoll set, and the goroutine that awaits it in Go's netpoller.
type Set struct {
	file    *os.File
	running sync.WaitGroup

	mu      sync.Mutex // keeps the descriptor open
	epoll   int
	entries map[int32]stamped // by descriptor; nil once closed
	stamp   int32
}

// stamped keeps the event of a descriptor that has been closed from the next with its number.
type stamped struct {
	entry
	stamp int32
}

// NewSet returns a set that watches nothing.
func NewSet() (*Set, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("create an epoll set: %w", err)
	}
	_ = unix.SetNonblock(epoll, true) // cannot fail on a new descriptor
	s := &Set{file: os.NewFile(uintptr(epoll), "epoll"), epoll: epoll, entries: map[int32]stamped{}}
	conn, _ := s.file.SyscallConn()                 // fails only on a nil file
	s.running.Go(func() { _ = conn.Read(s.drain) }) // until Close
	return s, nil
}

// drain fires every event, and then always asks to sleep again.
func (s *Set) drain(epoll uintptr) bool {
	var events [128]unix.EpollEvent
	for {
		n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, epoll, uintptr(unsafe.Pointer(&events)), uintptr(len(events)), 0, 0, 0)
		if errno != 0 {
			return false
		}
		for _, event := range events[:n] {
			s.mu.Lock()
			e := s.entries[event.Fd]
			s.mu.Unlock()
			if e.waker != nil && e.stamp == event.Pad {
				e.fire(event.Events&(unix.EPOLLRDHUP|unix.EPOLLHUP|unix.EPOLLERR) != 0)
			}
		}
		if int(n) < len(events) {
			return false
		}
		runtime.Gosched() // those that were woken run before their data goes cold
	}
}

func (s *Set) watch(fd int, interest Interest, w *Waker, socket *Socket) error {
	event := unix.EpollEvent{Events: unix.EPOLLONESHOT, Fd: int32(fd)}
	if socket != nil {
		event.Events = unix.EPOLLET | unix.EPOLLRDHUP
	}
	if interest&Readable != 0 {
		event.Events |= unix.EPOLLIN
	}
	if interest&Writable != 0 {
		event.Events |= unix.EPOLLOUT
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.entries == nil {
		return net.ErrClosed
	}
	e, known := s.entries[event.Fd]
	op := unix.EPOLL_CTL_MOD
	if !known {
		s.stamp++
		op, e.stamp = unix.EPOLL_CTL_ADD, s.stamp
	}
	e.entry, event.Pad = entry{w, socket}, e.stamp
	err := unix.EpollCtl(s.epoll, op, fd, &event)
	if errors.Is(err, unix.ENOENT) { // a library closed it, and the number is in use again
		err = unix.EpollCtl(s.epoll, unix.EPOLL_CTL_ADD, fd, &event)
	}
	if err == nil {
		s.entries[event.Fd] = e
	}
	return os.NewSyscallError("epoll_ctl", err)
}

func (s *Set) forget(fd int, w *Waker) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.entries[int32(fd)].waker == w {
		delete(s.entries, int32(fd))
		_ = unix.EpollCtl(s.epoll, unix.EPOLL_CTL_DEL, fd, nil) // ENOENT is as good
	}
}

// Close ends every watch. It is idempotent.
func (s *Set) Close() {
	s.mu.Lock()
	s.entries = nil
	s.mu.Unlock()
	_ = s.file.Close() // it holds no data
	s.running.Wait()
}
