package session

import (
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"
)

// liveness finds a silent peer. Silence is counted in ticks, so that time for which this
// process was itself stopped is not held against the peer.
type liveness struct {
	ticker     *time.Timer
	heard      bool // since the last tick
	silence    time.Duration
	tickedWhen uint64 // the session's activity
	rested     bool
}

func (s *Session) tick() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.ended() && !s.heard && s.silence > 0 { // the poller may be starved of processor time
		s.poll(&s.idle)
	}
	if s.ended() {
		return
	}
	if s.finAcked {
		s.linger()
		return
	}
	period := s.config.Heartbeat
	if s.silence += period; s.heard || s.stalled {
		s.silence, s.heard = 0, false
	}
	if s.silence-period >= s.config.PeerTimeout { // its last word may have come a period before it fell silent
		s.lose(fmt.Errorf("nothing heard for %v", s.config.PeerTimeout))
		return
	}
	if !s.spoke && s.packed() == 0 || s.received != s.announced {
		s.grant(s.granted)
	}
	s.procs = currentProcs()
	s.stopAsking()
	s.noticeDeadlock(period)
	s.pruneLeases()
	s.flush()
	s.restIfIdle()
	s.spoke = false
	s.ticker.Reset(period)
	s.kick()
}

// activity grows with everything but heartbeats.
func (s *Session) activity() uint64 { return s.work + s.spent + s.received }

// restIfIdle gives memory back after a tick in which only heartbeats moved.
func (s *Session) restIfIdle() {
	activity := s.activity()
	idle := activity == s.tickedWhen && !s.hasOutput() && !s.unflushed && s.rest == nil &&
		s.loans.Len() == 0 && s.settling.Len() == 0 && s.tail.kind == 0
	if s.tickedWhen = activity; !idle {
		s.rested = false
		return
	}
	if s.rested {
		return
	}
	s.rested, s.armed = true, false
	s.outbox, s.rubbish, s.ops.free = nil, nil, nil
	s.outgoing.Shrink()
	s.puts.Shrink()
	s.gets.Shrink()
	s.closeStages()
	s.link.Rest()
}

// watchControl waits for the kernel to say that the peer's process has gone.
func (s *Session) watchControl() {
	_, err := s.config.Control.Read(make([]byte, 1))
	switch {
	case err == nil:
		err = violation("it wrote to the handshake's connection")
	case !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ECONNRESET):
		return // closed here, or its path failed, which the link need not share
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for deadline := now() + 100*time.Millisecond; s.poll(&s.idle) && now() < deadline; { // what it sent before still counts
	}
	s.lose(err)
}
