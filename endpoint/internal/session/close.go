package session

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/weft/weft/endpoint/internal/wire"
)

// closer ends a connection in three steps, so that both sides agree on whether all messages
// arrived: Fin follows the last one, FinAck confirms them, and Bye says that Close has
// succeeded. Only Bye gives the receiver io.EOF.
type closer struct {
	closing, finAcked    bool
	peerClosing, finOwed bool
	closeOp              op // done when the session ends
	cause, closeErr      error
	lingerEnds           instant
}

// lingerTimeout is how long Bye gets to reach the peer, which answers by hanging up.
const lingerTimeout = time.Second

// errBye carries the peer's Bye out of the frame that it came in.
var errBye = errors.New("bye")

// Close delivers what has been sent and ends the session. Later calls wait for that and return nil.
func (s *Session) Close() error {
	s.mu.Lock()
	var err error
	if !s.closing {
		err = s.close()
	}
	s.mu.Unlock()
	s.tasks.Wait()
	return err
}

func (s *Session) close() error {
	s.closing = true
	s.sendErr, s.recvErr = net.ErrClosed, net.ErrClosed
	s.stopAll(net.ErrClosed, func(*op) bool { return true })
	s.inbox.clear()
	s.offered = nil

	timedOut := false
	if !s.ended() {
		if !s.peerClosing {
			s.record(wire.Fin, wire.Args{})
		}
		ctx, cancel := context.WithTimeout(context.Background(), s.config.PeerTimeout)
		defer cancel()
		s.closeOp.wake = make(chan struct{}, 1)
		timedOut = !s.await(&s.closeOp, ctx.Done()) || s.silence >= s.config.PeerTimeout
		s.lose(fmt.Errorf("it did not answer within %v", s.config.PeerTimeout))
	}
	if s.finAcked || s.peerClosing || !timedOut && s.confirmed == s.spent {
		return s.closeErr
	}
	return errors.Join(fmt.Errorf("what was sent may not have arrived: %w", s.cause), s.closeErr)
}

func (s *Session) onFin() {
	if !s.peerClosing {
		s.peerClosing, s.finOwed = true, true
		if s.sendErr == nil {
			s.sendErr = ErrPeerClosed
		}
		s.stopAll(ErrPeerClosed, func(o *op) bool { return !o.receiving })
	}
}

// onlyReceiving reports whether the operations that this side started have all ended.
func (s *Session) onlyReceiving() bool {
	for o := range s.ops.active.each {
		if !o.receiving {
			return false
		}
	}
	return true
}

func (s *Session) acknowledgeFin() {
	s.finOwed = false
	s.record(wire.FinAck, wire.Args{})
}

func (s *Session) onFinAck() error {
	if !s.closing || s.finAcked {
		return violation("it confirmed a close that was not asked for")
	}
	s.finAcked = true
	s.record(wire.Bye, wire.Args{})
	s.lingerEnds = now() + lingerTimeout
	s.ticker.Reset(lingerTimeout)
	return nil
}

// linger takes the place of a tick after Bye. That tick may have been due already.
func (s *Session) linger() {
	if left := s.lingerEnds - now(); left > 0 {
		s.ticker.Reset(left)
	} else {
		s.end(net.ErrClosed)
	}
}

func (s *Session) onBye() error {
	if !s.peerClosing || s.arrival.size > 0 {
		return violation("it left in the middle of a message")
	}
	return errBye
}

// conclude ends the session with what reading the link gave.
func (s *Session) conclude(err error) {
	if !errors.Is(err, errBye) {
		s.lose(err)
		return
	}
	if s.recvErr == nil {
		s.recvErr = io.EOF
	}
	s.end(ErrPeerClosed)
}

// failure returns why the session ended, or nil if that was in good order.
func (s *Session) failure() error {
	if s.finAcked || errors.Is(s.cause, ErrPeerClosed) || s.closing && s.peerClosing {
		return nil
	}
	return s.cause
}
