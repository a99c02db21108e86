//go:build !linux || weft_portable

package waker

import (
	"net"
	"sync"
	"sync/atomic"
)

// staysArmed says that a Socket's watch outlasts its events.
const staysArmed = false

// A Set has goroutines for each descriptor. The build tag weft_portable selects it on Linux,
// so that it is tested there.
type Set struct {
	mu      sync.Mutex
	members map[int]*member // by descriptor; nil once closed
}

type member struct {
	*watch
	entry atomic.Pointer[entry]
}

// NewSet returns a set that watches nothing.
func NewSet() (*Set, error) { return &Set{members: map[int]*member{}}, nil }

func (s *Set) watch(fd int, interest Interest, w *Waker, socket *Socket) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.members == nil {
		return net.ErrClosed
	}
	m := s.members[fd]
	if m == nil {
		m = &member{}
		if m.watch, err = newWatch(fd, func() { m.entry.Load().fire(false) }); err != nil {
			return err
		}
		s.members[fd] = m
	}
	if e := m.entry.Load(); e == nil || *e != (entry{w, socket}) {
		m.entry.Store(&entry{w, socket})
	}
	m.arm(interest)
	return nil
}

func (s *Set) forget(fd int, w *Waker) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if m := s.members[fd]; m != nil && m.entry.Load().waker == w {
		m.close()
		delete(s.members, fd)
	}
}

// readable is not reached, since this set lends nothing.
func readable(int) bool { return true }

// Close ends every watch. It is idempotent.
func (s *Set) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range s.members {
		m.close()
	}
	s.members = nil
}
