package rail

import (
	"github.com/weft/weft/endpoint/internal/bulk"
	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/endpoint/internal/ring"
)

// maxBlocks is well above what a window can occupy, however it is cut and ordered.
const maxBlocks = 8 * windowBytes / blockSize

// inbound puts segments in order. It takes each off its rail at once, so that no rail waits
// for another, or for the caller.
type inbound struct {
	arena    arena
	segments ring.Ring[arrival]
	first    uint64 // the number of the oldest in segments, and so the count of those released
	untold

	tail      driver.Buffer // what Release was given
	tailFirst uint64        // the number of its first part
	tailParts int
}

// untold is what was released since the last header went out.
type untold struct {
	bytes, count int
	ackDue       bool
}

// An arrival is a segment, or the zero value in the place of one that is still to come.
type arrival struct {
	stored  stored // a frame, or a part that came before its destination was known
	size    int    // of the frame's tail, or of the part
	parts   int
	kind    kind
	claimed bool
	whole   bool
}

// landing is the part that a rail is receiving.
type landing struct {
	active bool
	repeat bool
	number uint64
	size   int
	stored stored // empty if it goes straight to the tail
}

func (in *inbound) at(number uint64) *arrival { return in.segments.At(int(number - in.first)) }

// drain takes the frames that have arrived on r.
func (b *bond) drain(r *rail) error {
	for {
		frame := r.link.Next()
		if frame == nil {
			return nil
		}
		r.heard, b.status.Moved = true, true
		var h header
		body, err := h.parse(frame)
		if err == nil {
			err = b.takeAcks(r, &h)
		}
		if err != nil {
			return err
		}
		var tail driver.Buffer
		switch h.kind {
		case kindAck:
		case kindFrame, kindBulkFrame:
			err = b.takeFrame(r, &h, body)
		case kindPart:
			tail, err = b.takePart(r, &h)
		case kindOpen, kindClosed:
			err = b.takeNotice(&h, body)
		default:
			err = violation("a frame of kind %d", h.kind)
		}
		if err != nil {
			return err
		}
		r.link.Release(tail)
	}
}

// claim returns the place of a segment, or nil if that has arrived before.
func (in *inbound) claim(number uint64) (*arrival, error) {
	if number < in.first {
		return nil, nil
	}
	if number-in.first > windowSegments+maxParts || in.arena.blocks > maxBlocks {
		return nil, violation("segment %d, which is beyond the window at %d", number, in.first)
	}
	for number-in.first >= uint64(in.segments.Len()) {
		in.segments.Push(arrival{})
	}
	a := in.at(number)
	switch {
	case a.whole:
		return nil, nil
	case a.claimed: // it may be sent again only once this side has closed the first rail
		return nil, violation("segment %d on two rails at once", number)
	}
	a.claimed = true
	return a, nil
}

func (b *bond) takeFrame(r *rail, h *header, body []byte) error {
	if len(body) == 0 || len(body) > b.limits.Frame || h.size > uint32(b.limits.MaxTail) ||
		h.parts > maxParts || (h.parts == 0) != (h.size == 0) {
		return violation("a frame of %d bytes with a tail of %d in %d parts", len(body), h.size, h.parts)
	}
	if h.kind == kindBulkFrame {
		b.loadArrived(r, len(body))
	} else {
		b.peerHome = r.bit
	}
	r.totals.Received += uint64(len(body))
	a, err := b.in.claim(h.number)
	if a != nil {
		*a = arrival{stored: b.in.arena.take(len(body)), size: int(h.size), parts: int(h.parts), kind: kindFrame, whole: true}
		copy(a.stored.bytes, body)
	}
	return err
}

// loadArrived has the sender told at once, since it times the rail by that.
func (b *bond) loadArrived(r *rail, size int) {
	r.loadArrived += uint32(size)
	b.out.owed |= r.bit
}

// takePart returns where a part is to land.
func (b *bond) takePart(r *rail, h *header) (driver.Buffer, error) {
	in, size := &b.in, int(h.size)
	if h.size == 0 || h.size < uint32(b.needs.MinTail) || h.size > uint32(b.needs.MaxTail) {
		return driver.Buffer{}, violation("a part of %d bytes", h.size)
	}
	a, err := in.claim(h.number)
	if err != nil {
		return driver.Buffer{}, err
	}
	r.landing = landing{active: true, repeat: a == nil, number: h.number, size: size}
	if room := in.destination(h.number); a != nil && room.Len() == size {
		return room, nil
	}
	r.landing.stored = in.arena.take(size)
	return driver.Host(r.landing.stored.bytes, nil), nil
}

// destination returns the place of a part, if it belongs to the tail that is landing.
func (in *inbound) destination(number uint64) driver.Buffer {
	if i := number - in.tailFirst; i < uint64(in.tailParts) {
		return partOf(in.tail, int(i), in.tailParts)
	}
	return driver.Buffer{}
}

func (b *bond) partLanded(r *rail) {
	l := r.landing
	r.landing, r.heard = landing{}, true
	r.totals.Received += uint64(l.size)
	b.loadArrived(r, l.size)
	if l.repeat {
		b.in.arena.free(l.stored)
	} else {
		*b.in.at(l.number) = arrival{stored: l.stored, size: l.size, kind: kindPart, whole: true}
	}
}

// abandonLanding follows the close of r's link.
func (b *bond) abandonLanding(r *rail) {
	b.in.arena.free(r.landing.stored)
	if r.landing.active && !r.landing.repeat {
		b.in.at(r.landing.number).claimed = false
	}
}

// front returns the oldest segment, if it has arrived.
func (in *inbound) front() *arrival {
	if in.segments.Len() == 0 || !in.segments.At(0).whole {
		return nil
	}
	return in.segments.At(0)
}

// release is done with the oldest segment, of size bytes.
func (in *inbound) release(size int) {
	in.arena.free(in.segments.Pop().stored)
	in.first++
	in.bytes += size
	in.count++
	in.ackDue = in.ackDue || in.bytes >= windowBytes/8 || in.count >= windowSegments/8
}

// advance completes the tail with the parts that have arrived.
func (b *bond) advance() {
	in := &b.in
	for in.tailParts > 0 && in.front() != nil && !b.closed {
		a, room := in.front(), in.destination(in.first)
		if a.kind != kindPart || a.size != room.Len() {
			b.fail(violation("segment %d, which is no part of the tail that it owes", in.first))
			return
		}
		bulk.Copy(room.Bytes(), a.stored.bytes)
		if in.release(a.size); in.first == in.tailFirst+uint64(in.tailParts) {
			in.tail, in.tailParts, in.ackDue = driver.Buffer{}, 0, true
			b.status.TailsLanded, b.status.Moved = 1, true
		}
	}
}

func (b *bond) Next() []byte {
	a := b.in.front()
	switch {
	case a == nil || b.in.tailParts > 0 || b.status.TailsLanded > 0:
		return nil
	case a.kind != kindFrame:
		b.fail(violation("a part of no tail"))
		return nil
	}
	return a.stored.bytes
}

func (b *bond) Release(tail driver.Buffer) {
	in := &b.in
	a := in.front()
	if a.size != tail.Len() {
		b.fail(violation("a tail of %d bytes where its frame says %d", a.size, tail.Len()))
		a.whole = false // nothing more is delivered
		return
	}
	in.tail, in.tailFirst, in.tailParts = tail, in.first+1, a.parts
	in.release(len(a.stored.bytes))
	in.ackDue = in.ackDue || in.tailParts > 0 && b.native != 0 // the parts wait for it
	b.advance()
	in.ackDue = in.ackDue || b.limits.Resets && in.tailParts == 0 && in.front() == nil // the sender waits for it
	if in.ackDue {
		b.Flush()
	}
}
