package card

import (
	"github.com/weft/weft/endpoint/internal/bulk"
	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/endpoint/internal/ring"
)

// repostBatch receives share one call to the device.
const repostBatch = 3

// tailSlot stands for the destination of a direct tail among the posted receives.
const tailSlot slot = -1

// inbound is the receiving side. A slot goes from reposts to waiting, to arrived if it is
// filled with data, and round again.
type inbound struct {
	slots, slotSize int

	reposts []driver.Request
	waiting ring.Ring[slot] // those in reposts last
	arrived ring.Ring[arrival]
	sizes   []int
	tail    tail // what Release was given

	received, announced, posted position // in rising order

	grant   route // for the next header
	grantAt position
}

type arrival struct {
	slot     slot
	size     int // of the payload
	kind     kind
	offer    route
	tailSize int
}

func (l *link) recycle(s slot) {
	l.in.reposts = append(l.in.reposts, l.area.request(driver.Send, s, l.in.slotSize))
	l.in.waiting.Push(s)
}

func (l *link) repost() {
	in := &l.in
	if len(in.reposts) > 0 && l.mayPost() {
		l.refusal = l.queue.Receive(in.reposts)
	}
	in.posted += position(len(in.reposts))
	in.reposts = in.reposts[:0]
}

// headerDue reports whether the peer is owed more than can wait for a frame. The answer to
// a lone header is never another, as that frees one receive and leaves the peer some.
func (l *link) headerDue() bool {
	in := &l.in
	owed := in.posted.after(in.announced) + len(in.reposts)
	return in.grant != noRoute || owed >= in.slots/3 || owed > 0 && in.announced.after(in.received) <= 0
}

// receive takes the oldest posted receive, which size bytes have filled.
func (l *link) receive(size int) {
	in := &l.in
	if l.broken() {
		return
	}
	s := in.waiting.Pop()
	in.received++
	switch {
	case s == tailSlot && size != in.tail.rest.Len():
		l.fail(violation("%d bytes for a tail of %d", size, in.tail.rest.Len()))
	case s == tailSlot:
		in.tail.lease.end()
		in.tail, l.status.TailsLanded = tail{}, 1
	case size == 0:
		l.recycle(s)
	default:
		if err := l.accept(s, size); err != nil {
			l.fail(err)
		}
	}
}

func (l *link) accept(s slot, size int) error {
	if size > headerSize+l.limits.Frame {
		return violation("a send of %d bytes", size)
	}
	h, err := parseHeader(l.area.bytes(s, size))
	if err != nil {
		return err
	}
	if h.tailSize > uint32(l.limits.MaxTail) {
		return violation("a tail of %d bytes", h.tailSize)
	}
	if err := l.credit(&h); err != nil {
		return err
	}
	if h.kind == kindCredit {
		l.recycle(s)
	} else {
		l.in.arrived.Push(arrival{s, size - headerSize, h.kind, h.offer, int(h.tailSize)})
	}
	return nil
}

func (l *link) Next() []byte {
	in := &l.in
	if in.arrived.Len() == 0 || in.tail.open() || l.status.TailsLanded > 0 {
		return nil
	}
	a := in.arrived.At(0)
	if a.kind != kindFrame {
		l.fail(violation("a chunk of no tail"))
		return nil
	}
	return l.area.bytes(a.slot+headerSize, a.size)
}

func (l *link) Release(buffer driver.Buffer) {
	in := &l.in
	a := in.arrived.Pop()
	if a.tailSize != buffer.Len() {
		l.fail(violation("a tail of %d bytes where its frame says %d", a.tailSize, buffer.Len()))
		in.arrived = ring.Ring[arrival]{}
		return
	}
	in.tail.rest = buffer
	if a.offer == direct && !l.broken() {
		l.answerOffer()
	}
	l.recycle(a.slot) // behind the tail's destination, which so leaves the peer a credit
	if in.grant != noRoute {
		l.repost() // no header may carry the grant without the credit for it
	}
	l.absorb()
	if l.headerDue() {
		l.Flush()
	}
}

func (l *link) answerOffer() {
	in := &l.in
	in.tail.lease, _ = l.lease(in.tail.rest) // without one it comes in chunks
	if in.tail.lease.held() {
		in.grantAt = in.posted + position(len(in.reposts))
		in.reposts = append(in.reposts, in.tail.lease.request(driver.Send))
		in.waiting.Push(tailSlot)
	}
	in.grant = in.tail.route()
}

// absorb copies the chunks that have arrived to the tail's destination.
func (l *link) absorb() {
	in := &l.in
	for in.tail.route() == chunked && in.arrived.Len() > 0 && !l.closed {
		a := in.arrived.Pop()
		if a.kind != kindChunk || a.size > in.tail.rest.Len() {
			l.fail(violation("%d bytes that are no part of the tail that it owes", a.size))
			in.arrived = ring.Ring[arrival]{}
			return
		}
		in.tail.advance(bulk.Copy(in.tail.rest.Bytes(), l.area.bytes(a.slot+headerSize, a.size)))
		l.recycle(a.slot)
		if !in.tail.open() {
			l.status.TailsLanded = 1
		}
	}
}
