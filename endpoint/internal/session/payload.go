package session

import (
	"errors"

	"github.com/weft/weft/endpoint/internal/bulk"
	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/endpoint/internal/ring"
	"github.com/weft/weft/endpoint/internal/stage"
	"github.com/weft/weft/endpoint/internal/wire"
)

// payloads moves the bytes of puts, gets and large messages between memory and the link:
// by a copy to or from a frame, as a tail, or through a stage if they are on a GPU.
type payloads struct {
	// work grows with all bulk work, roughly by its bytes. It measures turns and shows progress.
	work uint64

	outgoing ring.Ring[segment]
	loans    ring.Ring[loan]
	gather   *stage.Gather

	tail     landing
	settling ring.Ring[landing] // in the scatter stage, or behind some that are
	scatter  *stage.Scatter
	rubbish  []byte // takes the tails that nobody wants
}

// A loan is memory that the link or the gather stage has not given back.
type loan struct {
	op           *op
	grant        *grant
	tail, staged bool
}

// A landing is a payload on its way into memory.
type landing struct {
	room   driver.Buffer
	op     *op
	lane   *lane
	grant  *grant
	size   int
	piece  int32
	kind   wire.Kind
	staged bool
}

func (s *Session) asTail(size int) bool { return s.limits.MinTail > 0 && size >= s.limits.MinTail }

// cut returns how many of size bytes one record carries.
func (s *Session) cut(size int) int {
	if s.asTail(size) {
		return min(size, s.limits.MaxTail)
	}
	return min(size, s.limits.Frame-frameSlack)
}

// carry sends a record with a payload in host memory, or reports that the link is full.
func (s *Session) carry(kind wire.Kind, args *wire.Args, payload driver.Buffer, owner loan) bool {
	owner.tail = s.asTail(payload.Len())
	inline := payload.Len()
	if owner.tail {
		inline = 0
	}
	room := s.room(kind.Head() + inline)
	if room == nil {
		return false
	}
	head := wire.PutHead(room, kind, args, payload.Len(), owner.tail)
	s.used += head + inline
	if owner.tail {
		s.commit(payload)
	} else {
		bulk.Publish(room[head:], payload.Bytes())
	}
	s.lend(owner)
	return true
}

func (s *Session) lend(l loan) {
	if !l.tail { // the caller's memory is free already
		if !l.staged {
			return
		}
		l.op, l.grant = nil, nil
	}
	if l.op != nil {
		l.op.pending++
	}
	if l.grant != nil {
		l.grant.uses++
	}
	s.loans.Push(l)
	s.tailsSent(0)
}

// tailsSent ends the loans up to and including that many tails.
func (s *Session) tailsSent(tails int) {
	for s.loans.Len() > 0 && (tails > 0 || !s.loans.At(0).tail) {
		l := s.loans.Pop()
		if l.tail {
			tails--
			s.work++
		}
		if l.staged {
			s.gather.Release()
		}
		s.unuse(l.grant)
		if l.op != nil {
			s.release(l.op)
		}
	}
}

// enqueue queues a put, or the answer to a get.
func (s *Session) enqueue(seg segment) {
	if seg.staged = seg.local.OnGPU(); seg.staged {
		if s.gather == nil {
			s.gather = stage.NewGather(s.bell)
		}
		s.gather.Push(seg.local)
		s.stats.GPUStaged += uint64(seg.local.Len())
	}
	s.outgoing.Push(seg)
}

// emitPayloads sends queued segments until it has to wait or has had its turn. A lone tail does not
// end the turn, so that the link can send the next one's frame along with it.
func (s *Session) emitPayloads() {
	if s.gather != nil {
		s.gather.Flush()
	}
	for turnEnds := s.work + turnSize; s.outgoing.Len() > 0; {
		if s.work >= turnEnds && (s.loans.Len() != 1 || !s.asTail(s.outgoing.At(0).local.Len())) {
			return
		}
		prefetch(&s.outgoing)
		if !s.emit(s.outgoing.At(0)) {
			return
		}
		seg := s.outgoing.Pop()
		s.work += cost(seg.local.Len())
		switch {
		case seg.lane == nil: // an answer
			s.unuse(seg.grant)
			if seg.op != nil {
				s.release(seg.op)
			}
		case seg.withdrawn:
			s.segmentEnded(&seg, seg.local.Len())
		default:
			s.puts.Push(seg)
		}
	}
}

// prefetch overlaps the cache misses of a scattered segment with the copying of those before it.
func prefetch(queue *ring.Ring[segment]) {
	const ahead = 2
	if queue.Len() > ahead && !queue.At(ahead).local.OnGPU() {
		bulk.Prefetch(queue.At(ahead).local.Bytes())
	}
}

func (s *Session) emit(seg *segment) bool {
	if seg.staged && !seg.taken {
		copied := s.gather.Take()
		if copied == nil {
			return false
		}
		seg.local, seg.taken = driver.Host(copied, nil), true
	}
	if seg.kind != wire.Refused && !seg.withdrawn {
		return s.carry(seg.kind, &wire.Args{seg.region, seg.offset}, seg.local, loan{op: seg.op, grant: seg.grant, staged: seg.staged})
	}
	if seg.lane == nil {
		s.record(wire.Refused, wire.Args{uint64(max(seg.refusal, noRegion))})
	}
	s.lend(loan{staged: seg.staged})
	return true
}

// withdrawOutgoing keeps o's queued segments from being sent, and reports whether any was
// one of its own puts.
func (s *Session) withdrawOutgoing(o *op) (puts bool) {
	for i := range s.outgoing.Len() {
		seg := s.outgoing.At(i)
		if seg.op != o {
			continue
		}
		seg.withdrawn, puts = true, puts || seg.lane != nil
		if !seg.staged || seg.taken { // otherwise the stage may be reading it
			seg.op = nil
			o.pending--
		}
	}
	return puts
}

// roomFor returns the host memory that takes r's payload on its way to dst, which is empty
// if the payload is unwanted. If there is none now, it sets stalled.
func (s *Session) roomFor(r *wire.Record, dst driver.Buffer) (room driver.Buffer, ok bool) {
	switch {
	case dst.OnGPU():
		if s.scatter == nil {
			s.scatter = stage.NewScatter(s.bell)
		}
		staging := s.scatter.Reserve(dst)
		s.stalled = staging == nil
		return driver.Host(staging, nil), !s.stalled
	case dst.Len() == 0 && r.Tail:
		if s.rubbish == nil {
			s.rubbish = make([]byte, s.limits.MaxTail)
		}
		return driver.Host(s.rubbish[:r.Size], nil), true
	}
	return dst, true
}

// land puts r's payload in room: now, or when its tail comes.
func (s *Session) land(r *wire.Record, room driver.Buffer, l landing) {
	s.work += cost(l.size)
	if r.Tail {
		s.tail, s.tail.room = l, room
		return
	}
	bulk.Copy(room.Bytes(), r.Payload)
	s.landed(&l)
}

func (s *Session) tailLanded() {
	l := s.tail
	s.tail, s.heard = landing{}, true
	s.work++
	s.landed(&l)
}

func (s *Session) landed(l *landing) {
	if l.staged {
		s.scatter.Commit()
		s.stats.GPUStaged += uint64(l.size)
	}
	if l.staged || l.kind == wire.Put && s.settling.Len() > 0 { // puts are acknowledged in order
		s.settling.Push(*l)
	} else {
		s.settled(l)
	}
}

// settled is called once a payload is visible at its destination.
func (s *Session) settled(l *landing) {
	switch l.kind {
	case wire.More:
		s.moreLanded(l.size)
	case wire.Data:
		s.segmentEnded(&segment{op: l.op, lane: l.lane, piece: l.piece}, l.size)
	default:
		s.putsVisible++
		s.unuse(l.grant)
	}
}

func (s *Session) staging() bool { return s.scatter != nil || s.gather != nil }

func (s *Session) flushScatter() {
	if s.settling.Len() > 0 {
		s.scatter.Flush()
	}
}

// pollStages reports whether any payload has reached its GPU.
func (s *Session) pollStages() (moved bool, err error) {
	if s.gather != nil {
		err = s.gather.Err()
	}
	if s.scatter == nil {
		return false, err
	}
	for copied := s.scatter.Settled(); s.settling.Len() > 0 && (copied > 0 || !s.settling.At(0).staged); moved = true {
		l := s.settling.Pop()
		if l.staged {
			copied--
		}
		s.work++
		s.settled(&l)
	}
	return moved, errors.Join(err, s.scatter.Err())
}

// armStages is Link.Arm for the stages that something is waiting for.
func (s *Session) armStages() bool {
	if s.outgoing.Len() > 0 {
		if seg := s.outgoing.At(0); seg.staged && !seg.taken && !s.gather.Arm() {
			return false
		}
	}
	return s.settling.Len() == 0 && !s.stalled || s.scatter.Arm()
}

// closeStages returns once no copy is under way. They are made again when needed.
func (s *Session) closeStages() {
	if s.gather != nil {
		s.gather.Close()
	}
	if s.scatter != nil {
		s.scatter.Close()
	}
	s.gather, s.scatter = nil, nil
}
