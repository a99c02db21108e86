package session

import (
	"context"

	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/endpoint/internal/ring"
	"github.com/weft/weft/endpoint/internal/wire"
	"github.com/weft/weft/internal/registry"
	"github.com/weft/weft/mr"
)

// A piece is one contiguous put, get, pull or atomic of an op.
type piece struct {
	local          driver.Buffer
	region, offset uint64
	index          int32 // its place in the batch
	gate           int32 // the first send that must wait for it
	kind           wire.Kind
}

// A segment is as much of a piece as one record or one device operation moves; or, at
// the target, the answer to one.
type segment struct {
	op             *op // nil once withdrawn
	lane           *lane
	grant          *grant
	local          driver.Buffer
	region, offset uint64
	piece          int32
	kind           wire.Kind
	refusal        refusal
	staged         bool // its bytes come through the gather stage
	taken          bool // local is the stage's copy
	withdrawn      bool
}

// A lane takes ops in turn and bounds what they have in flight. Small ops have their own,
// so that they do not wait for large ones.
type lane struct {
	ops             list[op]
	bytes, segments int
}

type initiator struct {
	small, large lane
	// Segments that await an answer, in the order in which the peer will give them.
	puts, gets, atomics ring.Ring[segment]
	putsDone            uint64

	// A small message waits for all that the link holds. So for this many more bytes, large
	// transfers keep less in flight, in smaller segments.
	yielding          int
	chatter, smallOps uint64
}

const (
	smallOp     = 64 << 10
	maxSegments = 2048
	// turnSize is how many bytes one op, or one push, moves before others have a turn.
	turnSize = 512 << 10
	wordSize = 8

	yieldingBytes   = 64 << 20
	yieldingSegment = 256 << 10
)

// Transfer puts p to remote, or gets it from there.
func (s *Session) Transfer(ctx context.Context, kind wire.Kind, remote *mr.Remote, p []byte) error {
	region, err := s.hold(p)
	if err != nil {
		return s.refused(counterOf(kind), err)
	}
	_, err = s.runPiece(ctx, kind, remote, driver.Host(p, region), len(p), 0, 0)
	letGo(region)
	return err
}

// TransferSpan is Transfer for memory of either kind.
func (s *Session) TransferSpan(ctx context.Context, kind wire.Kind, remote *mr.Remote, span mr.Span) error {
	local, err := holdSpan(span)
	if err != nil {
		return s.refused(counterOf(kind), err)
	}
	defer letGo(local.Region)
	_, err = s.runPiece(ctx, kind, remote, local, local.Len(), 0, 0)
	return err
}

// Atomic runs a FetchAdd of the first operand, or a CompareSwap of the first for the second.
func (s *Session) Atomic(ctx context.Context, kind wire.Kind, at *mr.Remote, operands [2]uint64) (old uint64, err error) {
	return s.runPiece(ctx, kind, at, driver.Buffer{}, wordSize, operands[0], operands[1])
}

func rightFor(kind wire.Kind) mr.Access {
	switch kind {
	case wire.Put:
		return mr.RemoteWrite
	case wire.Get:
		return mr.RemoteRead
	default:
		return mr.RemoteAtomic
	}
}

func (s *Session) runPiece(ctx context.Context, kind wire.Kind, remote *mr.Remote, local driver.Buffer, size int, first, second uint64) (old uint64, err error) {
	region, offset, err := registry.Locate(remote, s.config.Peer, size, rightFor(kind))
	if err == nil {
		err = ctx.Err()
	}
	s.mu.Lock()
	if s.sendErr != nil {
		err = s.sendErr
	}
	if err == nil {
		o := s.newOp()
		p := &o.onePiece[0]
		p.kind, p.local, p.region, p.offset = kind, local, uint64(region), uint64(offset)
		o.pieces, o.operands[0], o.operands[1] = o.onePiece[:], first, second
		s.activate(o)
		s.queuePieces(o, size)
		s.run(ctx, o)
		if err = o.err; err == nil {
			old = o.operands[0]
		}
		s.freeOp(o)
	}
	s.stats.count(counterOf(kind), size, err)
	s.mu.Unlock()
	return old, err
}

func (s *Session) queuePieces(o *op, size int) {
	o.size, o.lane = size, &s.large
	if size <= smallOp {
		o.lane = &s.small
		s.smallOps++
	}
	o.lane.ops.pushBack(&o.inLane, o)
}

func (s *Session) open(l *lane) bool {
	window := s.limits.Window
	if s.yielding > 0 && l == &s.large {
		window /= 8
	}
	return l.bytes < window && l.segments < maxSegments
}

// noticeChatter makes large transfers yield for a while if other traffic shares the link with them.
func (s *Session) noticeChatter() {
	if chatter := s.spent + s.received + s.smallOps; chatter != s.chatter {
		if s.chatter = chatter; s.large.segments > 0 {
			s.yielding = yieldingBytes
		}
	}
}

func (s *Session) hasPieces() bool {
	return !s.small.ops.empty() && s.open(&s.small) || !s.large.ops.empty() && s.open(&s.large)
}

// issuePieces cuts pieces into segments until the lanes are full.
func (s *Session) issuePieces() {
	s.noticeChatter()
	for _, l := range [...]*lane{&s.small, &s.large} {
		for !l.ops.empty() && s.open(l) {
			o := l.ops.first()
			o.inLane.unlink()
			leased := true
			for turnEnds := s.work + turnSize; leased && o.nextPiece < len(o.pieces) && s.work < turnEnds && s.open(l); {
				leased = s.issueSegment(o)
			}
			switch {
			case !leased:
				s.unleased.pushBack(&o.inLane, o)
			case o.issued > 0 && o.nextPiece == len(o.pieces)-1 && o.pieces[o.nextPiece].local.Len()-o.issued <= turnSize:
				l.ops.pushFront(&o.inLane, o) // nearly done
			case o.nextPiece < len(o.pieces):
				l.ops.pushBack(&o.inLane, o)
			}
		}
	}
}

// issueSegment issues the next segment of o, or reports that it must wait for a lease.
func (s *Session) issueSegment(o *op) bool {
	p := &o.pieces[o.nextPiece]
	var keys *lease
	if s.oneSided != nil && s.suitsCard(p) {
		if keys = s.leaseOf(p.region); keys.asking {
			return false
		} else if !keys.covers(p) {
			keys = nil
		}
	}
	size := p.local.Len() - o.issued
	if s.yielding > 0 {
		size = min(size, yieldingSegment)
		s.yielding -= size
	}
	if keys != nil {
		size = min(size, driver.MaxPiece)
	} else {
		size = s.cut(size)
	}
	seg := segment{
		op: o, lane: o.lane, kind: p.kind, piece: int32(o.nextPiece),
		local: p.local.Slice(o.issued, size), region: p.region, offset: p.offset + uint64(o.issued),
	}
	if o.issued += size; o.issued == p.local.Len() {
		o.nextPiece, o.issued = o.nextPiece+1, 0
	}
	s.segmentBegun(&seg)
	if keys != nil {
		s.queueTransfer(&seg, keys)
	} else {
		s.request(&seg)
	}
	return true
}

// request has the peer's CPU serve seg.
func (s *Session) request(seg *segment) {
	switch seg.kind {
	case wire.Put:
		s.enqueue(*seg)
	case wire.Get, wire.Pull:
		s.record(seg.kind, wire.Args{seg.region, seg.offset, uint64(seg.local.Len())})
		s.gets.Push(*seg)
	default:
		s.record(seg.kind, wire.Args{seg.region, seg.offset, seg.op.operands[0], seg.op.operands[1]})
		s.atomics.Push(*seg)
	}
}

// gateOf returns the send that waits for seg, or nil.
func gateOf(seg *segment) *send {
	if gate := int(seg.op.pieces[seg.piece].gate); gate < len(seg.op.sends) {
		return &seg.op.sends[gate]
	}
	return nil
}

func (s *Session) segmentBegun(seg *segment) {
	s.work += cost(seg.local.Len())
	seg.lane.bytes += seg.local.Len()
	seg.lane.segments++
	seg.op.pending++
	if m := gateOf(seg); m != nil {
		m.waits++
	}
}

func (s *Session) segmentEnded(seg *segment, size int) {
	s.work++
	seg.lane.bytes -= size
	seg.lane.segments--
	o := seg.op
	if o == nil {
		return
	}
	if seg.refusal != granted {
		o.fail(o.pieces[seg.piece].index, seg.refusal.err())
	}
	if m := gateOf(seg); m != nil {
		m.waits--
	}
	s.release(o)
}

func (s *Session) onPutRefused(number uint64, why refusal) error {
	if number-s.putsDone >= uint64(s.puts.Len()) || why == granted {
		return violation("it refused a put that is not in flight")
	}
	s.puts.At(int(number - s.putsDone)).refusal = why
	return nil
}

func (s *Session) onPutsDone(count uint64) error {
	if count-s.putsDone > uint64(s.puts.Len()) {
		return violation("it finished puts that are not in flight")
	}
	for ; s.putsDone < count; s.putsDone++ {
		seg := s.puts.Pop()
		s.segmentEnded(&seg, seg.local.Len())
	}
	return nil
}

func (s *Session) onGetAnswered(r *wire.Record) error {
	if s.gets.Len() == 0 {
		return violation("it answered a get that is not in flight")
	}
	prefetch(&s.gets)
	seg := s.gets.At(0)
	switch {
	case r.Kind == wire.Refused && refusal(r.Args[0]) != granted:
		refused := s.gets.Pop()
		refused.refusal = refusal(r.Args[0])
		s.segmentEnded(&refused, refused.local.Len())
	case r.Kind == wire.Refused || r.Size != seg.local.Len():
		return violation("it answered a get of %d bytes with %d", seg.local.Len(), r.Size)
	default:
		var dst driver.Buffer
		if seg.op != nil {
			dst = seg.local
		}
		if room, ok := s.roomFor(r, dst); ok {
			answered := s.gets.Pop()
			s.land(r, room, landing{kind: wire.Data, size: r.Size, staged: dst.OnGPU(), op: answered.op, lane: answered.lane, piece: answered.piece})
		}
	}
	return nil
}

func (s *Session) onWord(why refusal, old uint64) error {
	if s.atomics.Len() == 0 {
		return violation("it answered an atomic that is not in flight")
	}
	seg := s.atomics.Pop()
	if seg.refusal = why; seg.op != nil {
		seg.op.operands[0] = old
	}
	s.segmentEnded(&seg, 0)
	return nil
}

// withdrawPieces cuts o loose from all that will not touch its memory again, and reports
// whether there was any. Answers that come later are dropped.
func (s *Session) withdrawPieces(o *op) bool {
	pending, unissued := o.pending, o.nextPiece < len(o.pieces)
	o.inLane.unlink()
	o.nextPiece, o.issued = len(o.pieces), 0
	dropped := s.withdrawOutgoing(o)
	for _, answers := range [...]*ring.Ring[segment]{&s.gets, &s.atomics, &s.puts} {
		if answers == &s.puts && s.oneSided != nil {
			continue // a later put by the card could overtake these
		}
		for i := range answers.Len() {
			if seg := answers.At(i); seg.op == o {
				seg.op = nil
				o.pending--
			}
		}
	}
	return unissued || dropped || o.pending != pending
}
