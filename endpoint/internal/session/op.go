package session

import (
	"context"
	"fmt"
	"time"

	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/endpoint/internal/wire"
)

// grace is how long a stopped op may keep its memory before the connection is ended to get it back.
const grace = 900 * time.Millisecond

var errStuck = fmt.Errorf("%w: a cancelled transfer could not be withdrawn within a second, so the connection was ended", ErrPeerLost)

// An op is a call in progress: a batch of pieces and sends, of which a single Put or
// Send is the smallest case, or a receive.
type op struct {
	inActive node[op]
	inLane   node[op] // while it has pieces to issue
	inQueue  node[op] // while it has a message to send, or waits for one

	wake         chan struct{}
	swept        <-chan struct{} // its context's, if the sweep watches that
	parkedAt     instant
	parked, done bool
	// pending counts what must end before the caller has its memory back.
	pending   int
	err       error
	failedAt  int32 // the place in the batch of the first operation that failed
	stopCause error
	graceEnds *time.Timer

	pieces    []piece
	nextPiece int
	issued    int // bytes of that piece
	lane      *lane
	operands  [2]uint64 // of an atomic, whose result replaces the first

	sends    []send
	nextSend int
	sent     int    // bytes of that send
	begun    int    // bytes of it before the message that has been begun
	unsent   int    // bytes still owed of that message
	offer    uint64 // the id under which that send is on offer
	pulled   bool   // the peer has asked for the offer's last byte

	receiving   bool
	class       wire.Kind
	tag, ignore uint64
	dst         driver.Buffer
	size        int // of the message that matched; for other ops, of all that they move
	got         uint64
	claim       *message // the offer that it pulls
	stored      *message // for the caller to copy to a GPU

	onePiece [1]piece
	oneSend  [1]send
}

type ops struct {
	active list[op]
	free   []*op
}

func (s *Session) newOp() *op {
	if last := len(s.ops.free) - 1; last >= 0 {
		o := s.ops.free[last]
		s.ops.free = s.ops.free[:last]
		return o
	}
	return &op{wake: make(chan struct{}, 1)}
}

func (s *Session) freeOp(o *op) {
	*o = op{wake: o.wake}
	s.ops.free = append(s.ops.free, o)
}

func (s *Session) activate(o *op) { s.ops.active.pushBack(&o.inActive, o) }

// fail records that the operation at index failed. The lowest index is the one reported.
func (o *op) fail(index int32, err error) {
	if o.err == nil || index < o.failedAt {
		o.failedAt, o.err = index, err
	}
}

// wholeOp stands for no single operation of a batch.
const wholeOp = -1

func (o *op) abandon(err error) { o.fail(wholeOp, err) }

// advance is called whenever something of o has ended.
func (s *Session) advance(o *op) {
	switch {
	case o.canSend():
		if !o.inQueue.linked() {
			s.sendQueue.pushBack(&o.inQueue, o)
		}
	case o.pending > 0 || o.nextPiece < len(o.pieces):
	case o.receiving:
		s.endReceive(o)
	default:
		s.finish(o)
	}
}

func (s *Session) release(o *op) {
	o.pending--
	s.advance(o)
}

func (s *Session) finish(o *op) {
	o.done = true
	o.inActive.unlink()
	o.inLane.unlink()
	o.inQueue.unlink()
	if o.graceEnds != nil {
		o.graceEnds.Stop()
		o.graceEnds = nil
	}
	s.announce(o)
}

// run waits for o to finish, and stops it if ctx ends first.
func (s *Session) run(ctx context.Context, o *op) {
	if !o.done && !s.await(o, ctx.Done()) {
		s.stop(o, ctx.Err())
		s.await(o, nil)
	}
	s.leave()
}

// stop withdraws what it can of o. If that is nothing, because all of it is on its way, o
// may yet succeed.
func (s *Session) stop(o *op, cause error) {
	if o.done || o.stopCause != nil {
		return
	}
	o.stopCause = cause
	cut := s.withdrawPieces(o)
	if o.receiving {
		cut = s.withdrawReceive(o) || cut
	} else {
		cut = s.withdrawSends(o) || cut
	}
	if cut {
		o.abandon(cause)
	}
	if s.advance(o); o.done {
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(grace, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if o.graceEnds == timer {
			s.end(errStuck)
		}
	})
	o.graceEnds = timer
}

// stopAll stops the active ops that chosen picks.
func (s *Session) stopAll(cause error, chosen func(*op) bool) {
	var all []*op // stopping one op can finish another
	for o := range s.ops.active.each {
		if chosen(o) {
			all = append(all, o)
		}
	}
	for _, o := range all {
		s.stop(o, cause)
	}
}
