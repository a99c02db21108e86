package session

import (
	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/endpoint/internal/wire"
)

// An arrival is a message between its Begin and its last More. It lands in the buffer of
// a receive that was waiting for it, or else in a message for the inbox.
type arrival struct {
	class        wire.Kind
	tag          uint64
	size, filled int // size is zero between messages
	op           *op
	message      *message
}

// taker returns the receive that a new message can be written to directly, if any.
func (s *Session) taker(class wire.Kind, tag uint64, size int) (o *op, anyMatch bool) {
	for o := range s.waiting[class].each {
		if matches(tag, o.tag, o.ignore) {
			if size > o.dst.Len() || o.dst.OnGPU() || s.fetches > 0 { // an older message may be on its way in
				return nil, true
			}
			return o, true
		}
	}
	return nil, false
}

func (s *Session) onMessage(class wire.Kind, tag uint64, payload []byte) error {
	if class == wire.Stream && len(payload) == 0 {
		return violation("an empty part of the stream")
	}
	if err := s.charge(len(payload)); err != nil {
		return err
	}
	o, anyMatch := s.taker(class, tag, len(payload))
	if o != nil {
		s.delivered(o, tag, copy(o.dst.Bytes(), payload))
		return nil
	}
	m := newMessage(len(payload))
	copy(m.data, payload)
	s.store(class, tag, m, anyMatch)
	return nil
}

func (s *Session) delivered(o *op, tag uint64, size int) {
	o.size, o.got = size, tag
	s.refund(size)
	s.finish(o)
}

func (s *Session) store(class wire.Kind, tag uint64, m *message, wanted bool) {
	m.tag = tag
	s.inbox.add(class, m)
	switch {
	case s.closing:
		s.discard(m)
	case wanted:
		s.rematch()
	}
}

// classOf checks a class and a tag that came as arguments.
func classOf(class, tag uint64) (wire.Kind, error) {
	if class < uint64(wire.Untagged) || class > uint64(wire.Stream) || tag != 0 && class != uint64(wire.Tagged) {
		return 0, violation("a message of class %d with tag %d", class, tag)
	}
	return wire.Kind(class), nil
}

func (s *Session) onBegin(rawClass, tag, rawSize uint64) error {
	class, err := classOf(rawClass, tag)
	if err != nil {
		return err
	}
	if rawSize == 0 || rawSize > eagerSize {
		return violation("an eager message of %d bytes", rawSize)
	}
	size := int(rawSize)
	if err := s.charge(size); err != nil {
		return err
	}
	s.arrival = arrival{class: class, tag: tag, size: size}
	if o, _ := s.taker(class, tag, size); o != nil {
		o.inQueue.unlink()
		o.pending++
		s.arrival.op = o
	} else {
		s.arrival.message = newMessage(size)
	}
	return nil
}

func (s *Session) onMore(r *wire.Record) error {
	a := &s.arrival
	if r.Size == 0 || r.Size > a.size-a.filled {
		return violation("%d bytes more of a message that lacks %d", r.Size, a.size-a.filled)
	}
	var dst driver.Buffer
	if a.op != nil {
		dst = a.op.dst
	} else {
		dst = driver.Host(a.message.data, nil)
	}
	s.land(r, dst.Slice(a.filled, r.Size), landing{kind: wire.More, size: r.Size})
	return nil
}

func (s *Session) moreLanded(size int) {
	a := &s.arrival
	if a.filled += size; a.filled < a.size {
		if o := a.op; o != nil && o.stopCause != nil && s.divertArrival() {
			s.advance(o)
		}
		return
	}
	whole := *a
	*a = arrival{}
	if whole.op != nil {
		s.delivered(whole.op, whole.tag, whole.size)
	} else {
		s.store(whole.class, whole.tag, whole.message, true)
	}
}

// divertArrival frees the buffer of a receive that was stopped, and keeps its message for
// the next. It reports false while the link is writing to that buffer.
func (s *Session) divertArrival() bool {
	if s.tail.kind == wire.More {
		return false
	}
	a := &s.arrival
	a.message = newMessage(a.size)
	copy(a.message.data, a.op.dst.Bytes()[:a.filled])
	a.op.pending--
	a.op = nil
	return true
}

func (s *Session) onAbort() error {
	a := s.arrival
	if a.size == 0 {
		return violation("it aborted a message that it had not begun")
	}
	s.arrival = arrival{}
	s.refund(a.size)
	if a.op != nil {
		s.release(a.op)
	} else {
		a.message.recycle()
	}
	return nil
}
