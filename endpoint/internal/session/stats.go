package session

import (
	"io"

	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/endpoint/internal/wire"
)

// Kind is a kind of operation, as it is counted.
type Kind uint8

// The kinds.
const (
	Sends Kind = iota
	Recvs
	Puts
	Gets
	Atomics
	kindsCounted
)

// String returns the name of one operation of the kind.
func (k Kind) String() string { return [...]string{"send", "recv", "put", "get", "atomic"}[k] }

func counterOf(kind wire.Kind) Kind {
	switch kind {
	case wire.Put:
		return Puts
	case wire.Get:
		return Gets
	default:
		return Atomics
	}
}

// Counter counts operations of one kind.
type Counter struct {
	Ops    uint64 // that succeeded
	Bytes  uint64 // that those moved
	Errors uint64 // calls that failed, cancelled ones included
}

// Stats is what a session has done.
type Stats struct {
	Counters     [kindsCounted]Counter
	CreditStalls uint64
	Declined     uint64 // transfers that were copied: those that could not be registered, and small Gets into a GPU
	// Bytes of GPU memory that a card moved, and that went through host buffers.
	GPUDirect, GPUStaged uint64
	Rails                []driver.RailState
	OneSided             bool // the link can reach the peer's memory itself
}

func (st *Stats) count(kind Kind, size int, err error) {
	if c := &st.Counters[kind]; err == nil {
		c.Ops++
		c.Bytes += uint64(size)
	} else if err != io.EOF { // which is never wrapped
		c.Errors++
	}
}

func (st *Stats) countBatch(totals *[kindsCounted]Counter, err error) {
	for kind, total := range totals {
		switch c := &st.Counters[kind]; {
		case err == nil:
			c.Ops += total.Ops
			c.Bytes += total.Bytes
		case total.Ops > 0:
			c.Errors++
		}
	}
}

// refused counts a call that failed before it took the mutex.
func (s *Session) refused(kind Kind, err error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stats.count(kind, 0, err)
	return err
}

func (s *Session) railStates() []driver.RailState {
	if railed, ok := s.link.(driver.Railed); ok {
		return railed.Rails()
	}
	if s.ended() {
		return s.stats.Rails
	}
	return []driver.RailState{{Up: true, Sent: s.bytesOut, Received: s.bytesIn}}
}

// Stats returns the counts so far.
func (s *Session) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	stats := s.stats
	stats.Rails = s.railStates()
	return stats
}
