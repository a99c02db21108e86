package session

import (
	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/endpoint/internal/wire"
	"github.com/weft/weft/mr"
)

// input is the frame that is being read.
type input struct {
	rest    []byte // its unread records; nil between frames
	current wire.Record
	unread  bool // reading stopped before the link was empty
	stalled bool // the next record needs staging room, and there is none
}

const (
	// readBudget is how much is read before answers go out and others get the mutex.
	readBudget = 256 << 10
	// maxOutbox is far more than an honest peer can be owed.
	maxOutbox = 16 << 20
)

// read handles the records that have arrived, and reports whether there were any.
func (s *Session) read(o *op) (read bool, err error) {
	s.unread, s.stalled = true, false
	for budget := readBudget; budget > 0 && (!o.done || s.parked > 0); read = true {
		if s.rest == nil && !s.nextFrame() {
			s.unread = false
			break
		}
		if o == &s.lookout {
			o.done, read = true, true
			break
		}
		r := &s.current
		rest, err := r.Parse(s.rest)
		if err != nil {
			return read, violation("%w", err)
		}
		if err := s.handle(r); err != nil {
			return read, err
		}
		if s.stalled {
			break
		}
		budget -= wire.MaxHead + r.Size
		s.skipTo(rest, s.tail.room)
	}
	s.acknowledgePuts()
	s.flushScatter()
	if len(s.outbox) > maxOutbox {
		return read, violation("it asks for answers and does not read them")
	}
	return read, nil
}

func (s *Session) nextFrame() bool {
	frame := s.link.Next()
	if len(frame) == 0 {
		return false
	}
	s.rest, s.heard = frame, true
	s.bytesIn += uint64(len(frame))
	return true
}

// skipTo moves past a record, and lets go of the frame after its last.
func (s *Session) skipTo(rest []byte, tail driver.Buffer) {
	if s.rest = rest; len(rest) == 0 {
		s.rest = nil
		s.link.Release(tail)
		s.bytesIn += uint64(tail.Len())
	}
}

// handle acts on one record. If it sets stalled it has changed nothing else.
func (s *Session) handle(r *wire.Record) error {
	if r.Tail && (s.limits.MinTail == 0 || r.Size < s.limits.MinTail || r.Size > s.limits.MaxTail) {
		return violation("a tail of %d bytes", r.Size)
	}
	a := &r.Args
	switch r.Kind {
	case wire.Untagged, wire.Stream:
		return s.onMessage(r.Kind, 0, r.Payload)
	case wire.Tagged:
		return s.onMessage(r.Kind, a[0], r.Payload)
	case wire.Begin:
		return s.onBegin(a[0], a[1], a[2])
	case wire.More:
		return s.onMore(r)
	case wire.Abort:
		return s.onAbort()
	case wire.Offer:
		return s.onOffer(a[0], a[1], a[2], a[3])
	case wire.Pull:
		return s.onPull(a[0], a[1], a[2])
	case wire.Taken, wire.Declined:
		s.onOfferAnswered(a[0], r.Kind == wire.Taken)
	case wire.Withdraw:
		s.onWithdraw(a[0])
	case wire.StreamEnd:
		s.streamEnded = true
		s.rematch()
	case wire.Credit:
		s.limit, s.confirmed = max(s.limit, a[0]), a[1]
	case wire.Stalled:
		s.wanted = a[0]
		s.grantFreed(creditLag)
		s.relieve()
	case wire.Put:
		s.onPut(r)
	case wire.PutRefused:
		return s.onPutRefused(a[0], refusal(a[1]))
	case wire.PutsDone:
		return s.onPutsDone(a[0])
	case wire.Get:
		return s.onGet(a[0], a[1], a[2])
	case wire.Data, wire.Refused:
		return s.onGetAnswered(r)
	case wire.FetchAdd, wire.CompareSwap:
		return s.onAtomic(r)
	case wire.Word:
		return s.onWord(refusal(a[0]), a[1])
	case wire.Lease:
		s.onLease(a[0])
	case wire.Keys:
		return s.onKeys(a[0], a[1], mr.Access(a[2]), r.Payload)
	case wire.Revoke:
		s.onRevoke(a[0])
	case wire.Revoked:
		s.onRevoked(a[0])
	case wire.Fin:
		s.onFin()
	case wire.FinAck:
		return s.onFinAck()
	case wire.Bye:
		return s.onBye()
	}
	return nil
}
