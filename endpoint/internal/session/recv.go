package session

import (
	"context"
	"fmt"
	"io"

	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/endpoint/internal/stage"
	"github.com/weft/weft/endpoint/internal/wire"
	"github.com/weft/weft/mr"
)

type receiver struct {
	inbox       inbox
	waiting     [wire.Stream + 1]list[op] // by class; none of them matches a stored message
	arrival     arrival
	streamEnded bool
}

// Match says which messages a receive takes.
type Match struct {
	Class       wire.Kind
	Tag, Ignore uint64
}

// Recv receives one message into p and returns its size and tag. Of the stream it reads what there is.
func (s *Session) Recv(ctx context.Context, want Match, p []byte) (n int, tag uint64, err error) {
	region, err := s.hold(p)
	if err == nil {
		err = ctx.Err()
	}
	s.mu.Lock()
	if err == nil {
		s.calls++
		var ready bool
		if n, tag, ready = s.takeReady(want, p); !ready && s.inbox.classes[want.Class].empty() && s.mayLookOut() {
			s.lookout.receiving, s.lookout.done = true, false
			if s.spin(&s.lookout, nil); s.lookout.done {
				if n, tag, ready = s.takeReady(want, p); ready {
					s.leave()
				}
			}
		}
		if !ready {
			n, tag, err = s.recvSlowly(ctx, want, driver.Host(p, region))
		}
		if want.Class == wire.Stream && err == nil {
			n += s.readMore(p[n:])
		}
	}
	s.stats.count(Recvs, n, err)
	s.mu.Unlock()
	letGo(region)
	return n, tag, err
}

// RecvSpan is Recv for memory of either kind.
func (s *Session) RecvSpan(ctx context.Context, want Match, span mr.Span) (n int, tag uint64, err error) {
	dst, err := holdSpan(span)
	if err != nil {
		return 0, 0, s.refused(Recvs, err)
	}
	defer letGo(dst.Region)
	if !dst.OnGPU() {
		return s.Recv(ctx, want, dst.Bytes())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err = ctx.Err(); err == nil {
		s.calls++
		n, tag, err = s.recvSlowly(ctx, want, dst)
	}
	s.stats.count(Recvs, n, err)
	return n, tag, err
}

// takeReady receives a message that is stored or is next in the frame, if p holds it.
func (s *Session) takeReady(want Match, p []byte) (n int, tag uint64, ok bool) {
	var m *message
	if !s.inbox.classes[want.Class].empty() {
		m = s.inbox.find(want.Class, want.Tag, want.Ignore)
	}
	granted := s.granted
	if m != nil {
		if m.onOffer() || m.size > len(p) && want.Class != wire.Stream {
			return 0, 0, false
		}
		tag = m.tag
		n = s.copyOut(m, p)
	} else {
		var payload, rest []byte
		tag, payload, rest = wire.CutMessage(s.rest, want.Class)
		if payload == nil || len(payload) > len(p) || !matches(tag, want.Tag, want.Ignore) || !s.plainlyNext(len(payload)) {
			return 0, 0, false
		}
		s.received += cost(len(payload))
		n = copy(p, payload)
		s.skipTo(rest, driver.Buffer{})
		s.refund(n)
	}
	if s.granted != granted && !s.ended() {
		s.flush()
		s.leave()
	}
	return n, tag, true
}

// plainlyNext reports whether a message of size bytes needs none of the checks and turns of onMessage.
func (s *Session) plainlyNext(size int) bool {
	return s.received+cost(size) <= s.granted && s.arrival.size == 0 && !s.peerClosing && s.recvErr == nil && size > 0
}

// readMore adds to a stream's read what has arrived already.
func (s *Session) readMore(p []byte) (n int) {
	for n < len(p) {
		more, _, ok := s.takeReady(Match{Class: wire.Stream}, p[n:])
		if !ok {
			break
		}
		n += more
	}
	return n
}

func (s *Session) copyOut(m *message, p []byte) int {
	n := copy(p, m.data)
	if m.data = m.data[n:]; len(m.data) == 0 {
		s.discard(m)
		m.recycle()
	}
	return n
}

// discard takes m out of the inbox and refunds it.
func (s *Session) discard(m *message) {
	m.unlink()
	if m.offer == 0 {
		s.refund(m.size)
	} else {
		if m.data != nil {
			s.fetched -= m.size
		}
		delete(s.offered, m.offer)
		s.refund(0)
	}
	s.relieve() // there is room for more early messages
}

func (s *Session) recvSlowly(ctx context.Context, want Match, dst driver.Buffer) (int, uint64, error) {
	o := s.newOp()
	defer s.freeOp(o)
	o.receiving, o.class, o.tag, o.ignore, o.dst = true, want.Class, want.Tag, want.Ignore, dst
	s.activate(o)
	if !s.match(o) {
		s.waiting[o.class].pushBack(&o.inQueue, o)
		s.relieve()
	}
	s.run(ctx, o)
	if m := o.stored; m != nil {
		s.mu.Unlock()
		o.err = stage.Write(dst.Slice(0, m.size), m.data)
		m.recycle()
		s.mu.Lock()
	}
	if o.err != nil && o.size <= dst.Len() {
		return 0, 0, o.err
	}
	return o.size, o.got, o.err
}

// match serves o from the inbox, or tells it that nothing will come. It reports whether
// o has stopped waiting.
func (s *Session) match(o *op) bool {
	m := s.inbox.find(o.class, o.tag, o.ignore)
	if m == nil {
		if o.err = s.exhausted(o.class); o.err != nil {
			s.finish(o)
		}
		return o.done
	}
	if m.claim != nil {
		return false
	}
	o.inQueue.unlink()
	o.size, o.got = m.size, m.tag
	switch {
	case m.size > o.dst.Len() && o.class != wire.Stream:
		o.err = fmt.Errorf("%w: the message has %d bytes and the buffer %d", io.ErrShortBuffer, m.size, o.dst.Len())
	case m.onOffer():
		s.pull(o, m)
		return true
	case o.dst.OnGPU():
		s.discard(m)
		o.stored = m
	default:
		o.size = s.copyOut(m, o.dst.Bytes())
	}
	s.finish(o)
	return true
}

// rematch follows a change to the inbox that may let waiting receives go on.
func (s *Session) rematch() {
	for class := range s.waiting {
		for o := range s.waiting[class].each {
			s.match(o)
		}
	}
	s.relieve()
}

func (s *Session) anyWaiting() bool {
	return !s.waiting[wire.Untagged].empty() || !s.waiting[wire.Tagged].empty() || !s.waiting[wire.Stream].empty()
}

// exhausted returns why no more of a class will arrive, or nil.
func (s *Session) exhausted(class wire.Kind) error {
	if class == wire.Stream && s.streamEnded && !s.closing {
		return io.EOF
	}
	return s.recvErr
}

// withdrawReceive reports whether o will now certainly get no message.
func (s *Session) withdrawReceive(o *op) bool {
	waiting := o.inQueue.linked()
	o.inQueue.unlink()
	return waiting || s.arrival.op == o && s.divertArrival()
}

// endReceive is called once nothing writes to the buffer of a receive that is not waiting.
func (s *Session) endReceive(o *op) {
	switch {
	case o.claim != nil:
		s.endPull(o)
	case o.stopCause != nil:
		o.abandon(o.stopCause)
		s.finish(o)
	case o.fetching():
		s.finish(o)
	default: // the sender took the message back
		o.pieces, o.nextPiece, o.size, o.err = nil, 0, 0, nil
		s.waiting[o.class].pushFront(&o.inQueue, o)
		s.match(o)
	}
}
