package session

import (
	"context"
	"errors"
	"syscall"

	"github.com/weft/weft/endpoint/internal/bulk"
	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/endpoint/internal/stage"
	"github.com/weft/weft/endpoint/internal/wire"
	"github.com/weft/weft/mr"
)

// How a message leaves depends on its size.
const (
	// Up to outboxSize it goes through the outbox while messages are being packed.
	outboxSize = 4 << 10
	// Up to copySize it is copied at once, even if the link is full.
	copySize = 64 << 10
	// Up to eagerSize it follows a Begin as fast as the link takes it. Beyond that it is
	// offered, and the receiver pulls it.
	eagerSize = 2<<20 - messageCost
	// StreamPart is the size of the messages that a stream's write is cut into.
	StreamPart = 256 << 10
	// maxQueued is how many bytes of messages the outbox takes while the link is full.
	maxQueued = 2 * copySize
)

var errWriteClosed = errors.Join(errors.New("the stream was closed for writing"), syscall.EPIPE)

// A send is one message of an op.
type send struct {
	local driver.Buffer
	tag   uint64
	index int32 // its place in the batch
	after int32 // the pieces that come before it
	waits int32 // segments in flight of the pieces since the send before
	class wire.Kind
}

type sender struct {
	sendQueue    list[op] // only the first can have begun a message
	streamClosed bool
}

// Send sends p as one message, or as bytes of the stream. It returns how many were sent.
func (s *Session) Send(ctx context.Context, class wire.Kind, tag uint64, p []byte) (int, error) {
	region, err := s.hold(p)
	if err != nil {
		return 0, s.refused(Sends, err)
	}
	n, err := s.send(ctx, class, tag, driver.Host(p, region))
	letGo(region)
	return n, err
}

// SendSpan is Send for memory of either kind.
func (s *Session) SendSpan(ctx context.Context, class wire.Kind, tag uint64, span mr.Span) error {
	local, err := holdSpan(span)
	if err != nil {
		return s.refused(Sends, err)
	}
	defer letGo(local.Region)
	if local.OnGPU() && local.Len() <= copySize { // must not have to wait for its receiver
		m := newMessage(local.Len())
		defer m.recycle()
		if err := stage.Read(m.data, local); err != nil {
			return s.refused(Sends, err)
		}
		local = driver.Host(m.data, nil)
	}
	_, err = s.send(ctx, class, tag, local)
	return err
}

func (s *Session) send(ctx context.Context, class wire.Kind, tag uint64, local driver.Buffer) (int, error) {
	n, err := 0, ctx.Err()
	s.mu.Lock()
	s.calls++
	switch {
	case s.sendErr != nil:
		err = s.sendErr
	case err != nil:
	case class == wire.Stream && s.streamClosed:
		err = errWriteClosed
	case class == wire.Stream && local.Len() == 0:
	case local.Len() <= copySize && s.sendQueue.empty() && s.copyMessage(class, tag, local.Bytes()):
		n = local.Len()
		s.dispatch(n)
	default:
		n, err = s.sendSlowly(ctx, send{local: local, tag: tag, class: class})
	}
	s.stats.count(Sends, n, err)
	s.mu.Unlock()
	return n, err
}

func (s *Session) sendSlowly(ctx context.Context, m send) (int, error) {
	o := s.newOp()
	defer s.freeOp(o)
	o.oneSend[0], o.class, o.size = m, m.class, m.local.Len()
	o.sends = o.oneSend[:]
	s.activate(o)
	s.advance(o)
	s.run(ctx, o)
	if o.err != nil {
		return o.sent, o.err
	}
	return m.local.Len(), nil
}

// copyMessage writes all of a message of up to copySize, or nothing if it has to wait.
func (s *Session) copyMessage(class wire.Kind, tag uint64, p []byte) bool {
	if s.queued >= maxQueued || !s.affords(len(p)) {
		return false
	}
	s.spend(len(p))
	switch most := s.limits.Frame - frameSlack; {
	case len(p) <= outboxSize && s.holding:
		s.outbox = wire.AppendMessage(s.outbox, class, tag, p)
		s.queued += len(p)
	case len(p) <= most:
		s.copyRecord(class, &wire.Args{tag}, p)
	default:
		s.record(wire.Begin, wire.Args{uint64(class), tag, uint64(len(p))})
		for ; len(p) > 0; p = p[min(len(p), most):] {
			s.copyRecord(wire.More, nil, p[:min(len(p), most)])
		}
	}
	return true
}

func (s *Session) copyRecord(kind wire.Kind, args *wire.Args, payload []byte) {
	if room := s.room(kind.Head() + len(payload)); room != nil {
		head := wire.PutHead(room, kind, args, len(payload), false)
		bulk.Reading(payload)
		s.used += head + bulk.Publish(room[head:], payload)
		return
	}
	s.outbox = wire.Append(s.outbox, kind, args, payload)
	s.queued += len(payload)
}

// canSend reports whether o's next message is due: all that precedes it has succeeded.
func (o *op) canSend() bool {
	if o.nextSend >= len(o.sends) || o.offer != 0 || o.stopCause != nil {
		return false
	}
	m := &o.sends[o.nextSend]
	return m.waits == 0 && o.nextPiece >= int(m.after) && (o.err == nil || o.failedAt > m.index)
}

// pumpSends sends waiting messages until it has to wait or has had its turn.
func (s *Session) pumpSends() {
	for turnEnds := s.work + turnSize; !s.sendQueue.empty(); {
		o, work := s.sendQueue.first(), s.work
		for s.work < turnEnds && o.canSend() && (s.packRun(o) || s.sendSome(o)) {
			if s.packed() >= s.packSize() && !s.full {
				s.flush()
			}
		}
		if o.canSend() {
			if s.work != work && o.unsent == 0 && o.class != wire.Stream { // others go between a batch's messages
				o.inQueue.unlink()
				s.sendQueue.pushBack(&o.inQueue, o)
			}
			return
		}
		o.inQueue.unlink()
		s.advance(o)
	}
}

// packRun packs as many of o's next messages as are small and wait for no piece, and reports whether there were any.
func (s *Session) packRun(o *op) bool {
	if o.sent > 0 || o.unsent > 0 || o.err != nil {
		return false
	}
	outbox, spent, next := s.outbox, s.spent, o.nextSend
	after, full := o.sends[next].after, len(outbox)+min(s.packSize(), maxQueued-s.queued)
	for ; next < len(o.sends) && len(outbox) < full; next++ {
		m := &o.sends[next]
		if m.local.Len() > outboxSize || m.after != after || spent+cost(m.local.Len()) > s.limit {
			break
		}
		outbox = wire.AppendMessage(outbox, m.class, m.tag, m.local.Bytes())
		spent += cost(m.local.Len())
	}
	count := next - o.nextSend
	s.queued += int(spent-s.spent) - count*messageCost
	s.work += spent - s.spent
	s.outbox, s.spent, o.nextSend = outbox, spent, next
	return count > 0
}

// sendSome sends the next record of o's next message, and reports whether it could.
func (s *Session) sendSome(o *op) bool {
	m := &o.sends[o.nextSend]
	size := m.local.Len() - o.sent
	if m.class == wire.Stream {
		size = min(size, StreamPart)
	}
	switch {
	case o.unsent > 0:
		size = s.cut(o.unsent)
		if !s.carry(wire.More, nil, m.local.Slice(o.sent, size), loan{op: o}) {
			return false
		}
		o.unsent -= size
	case size > eagerSize || m.local.OnGPU():
		return s.makeOffer(o, m)
	case size <= copySize:
		if !s.copyMessage(m.class, m.tag, m.local.Slice(o.sent, size).Bytes()) {
			return false
		}
	default:
		if !s.affords(size) {
			return false
		}
		s.spend(size)
		s.record(wire.Begin, wire.Args{uint64(m.class), m.tag, uint64(size)})
		o.begun, o.unsent, size = o.sent, size, 0
	}
	s.work += cost(size)
	if o.sent += size; o.sent == m.local.Len() {
		o.nextSend, o.sent = o.nextSend+1, 0
	}
	return true
}

// withdrawSends reports whether any of o's messages will now certainly not arrive.
func (s *Session) withdrawSends(o *op) bool {
	o.inQueue.unlink()
	if o.unsent > 0 {
		s.record(wire.Abort, wire.Args{})
		o.sent, o.unsent = o.begun, 0
	}
	if o.offer != 0 && !s.withdrawOffer(o) {
		return o.nextSend+1 < len(o.sends)
	}
	return o.nextSend < len(o.sends)
}

// CloseWrite ends the stream in this direction, behind what has been written.
func (s *Session) CloseWrite() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sendErr != nil || s.streamClosed {
		return s.sendErr
	}
	s.streamClosed = true
	s.stopAll(errWriteClosed, func(o *op) bool { return !o.receiving && o.class == wire.Stream })
	s.record(wire.StreamEnd, wire.Args{})
	s.kick()
	return nil
}
