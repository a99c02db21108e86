package card

import (
	"github.com/weft/weft/endpoint/internal/bulk"
	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/endpoint/internal/ring"
)

// spareCredits are the receives that frames and chunks leave to headers, which the peer
// reposts whatever its caller does. So unread frames never hold up credits.
//
// The very last credit goes only to a header that gives the peer a new one. Each side could
// then be out of credit only by having sent last, which cannot be true of both.
const spareCredits = 3

// outbound is the sending side. A frame goes from frames, which wait for credit, to
// requests, which wait for the queue.
type outbound struct {
	free     []slot
	room     slot // what Reserve returned; zero if nothing
	refused  bool
	frames   ring.Ring[frame]
	pending  int  // frames that the card has not finished
	tails    int  // in frames, and the one below
	tail     tail // announced, and not yet sent; frames wait for it
	sent     position
	limit    position
	requests []driver.Request
	work     ring.Ring[work] // for each unfinished request, those in requests last
	depth    int

	confirmations ring.Ring[driver.Request] // the read for each unfinished jobGPUWrite

	headersSent, headersFinished uint32 // count the uses of the slots for lone headers
}

type frame struct {
	slot slot
	size int
	tail tail
}

// A tail is what is left of one, in either direction.
type tail struct {
	rest  driver.Buffer
	lease lease // held while it goes, or may go, directly
}

func (t *tail) open() bool { return t.rest.Len() > 0 }

func (t *tail) route() route {
	switch {
	case !t.open():
		return noRoute
	case t.lease.held():
		return direct
	}
	return chunked
}

func (t *tail) advance(n int) { t.rest = t.rest.Slice(n, t.rest.Len()-n) }

// work says what to do when a request finishes.
type work struct {
	lease     lease
	slot      slot // to free; zero if none
	id        uint32
	job       job
	endsTail  bool
	endsFrame bool // that has no tail
}

type job uint8

const (
	jobSend job = iota
	jobHeader
	jobWrite       // visible when it finishes
	jobHiddenWrite // visible when a later read finishes
	jobGPUWrite    // visible when a read finishes that was posted after it had finished
	jobRead
	jobFlush
)

func (l *link) hasRoom() bool {
	if l.out.tails > 0 { // the frames behind a tail must leave slots for its chunks
		return len(l.out.free) > sendSlots/2
	}
	return len(l.out.free) > 0
}

func (l *link) takeSlot() slot {
	last := len(l.out.free) - 1
	s := l.out.free[last]
	l.out.free = l.out.free[:last]
	return s
}

func (l *link) Reserve(least int) []byte {
	out := &l.out
	if l.broken() || least > l.limits.Frame {
		return nil
	}
	if out.room == 0 {
		if out.refused = !l.hasRoom(); out.refused {
			return nil
		}
		out.room = l.takeSlot()
	}
	return l.area.bytes(out.room+headerSize, l.limits.Frame)
}

func (l *link) Commit(size int, buffer driver.Buffer) {
	if l.broken() {
		return
	}
	f := frame{slot: l.out.room, size: size}
	l.out.room = 0
	if buffer.Len() > 0 {
		f.tail.rest = buffer
		f.tail.lease, _ = l.lease(buffer) // without one it goes in chunks
		l.out.tails++
	}
	l.out.frames.Push(f)
	l.out.pending++
}

func (l *link) Pending() int { return l.out.pending }

func (l *link) Flush() bool {
	out := &l.out
	if l.broken() {
		return false
	}
	for l.credits() > spareCredits && l.queueData() {
	}
	if l.headerDue() && l.credits() > 0 && out.headersSent-out.headersFinished < creditSlots {
		l.repost()
		s := slot(creditsAt + out.headersSent%creditSlots*headerSize)
		out.headersSent++
		l.queueSend(s, 0, header{kind: kindCredit}, work{job: jobHeader})
	}
	l.post()
	if len(l.in.reposts) >= repostBatch { // after the sends, which somebody is waiting for
		l.repost()
	}
	return len(out.requests) == 0 && out.frames.Len() == 0 && !out.tail.open() && l.mayPost()
}

func (l *link) credits() int { return l.out.limit.after(l.out.sent) }

// queueData queues the next frame or chunk, if there is one that can go.
func (l *link) queueData() bool {
	out := &l.out
	switch route := out.tail.route(); {
	case route == noRoute && out.frames.Len() > 0:
		f := out.frames.Pop()
		out.tail = f.tail
		l.queueSend(f.slot, f.size, header{kind: kindFrame, offer: f.tail.route(), tailSize: uint32(f.tail.rest.Len())}, work{slot: f.slot, endsFrame: !f.tail.open()})
	case route == chunked && len(out.free) > 0:
		s := l.takeSlot()
		var size int
		if err := bulk.SurviveFaults(func() { size = bulk.Copy(l.area.bytes(s+headerSize, l.limits.Frame), out.tail.rest.Bytes()) }); err != nil {
			l.fail(err)
			return false
		}
		if out.tail.advance(size); !out.tail.open() {
			out.tails--
		}
		l.queueSend(s, size, header{kind: kindChunk}, work{slot: s, endsTail: !out.tail.open()})
	default:
		return false
	}
	return true
}

// queueSend completes h with all that the peer is owed, and queues it with its payload.
func (l *link) queueSend(s slot, payload int, h header, w work) {
	in := &l.in
	h.limit, h.grant, h.grantAt = in.posted, in.grant, in.grantAt
	in.announced, in.grant = in.posted, noRoute
	h.put(l.area.bytes(s, headerSize))
	l.out.sent++
	l.queueRequest(l.area.request(driver.Send, s, headerSize+payload), w)
}

func (l *link) queueRequest(r driver.Request, w work) {
	l.out.requests = append(l.out.requests, r)
	l.out.work.Push(w)
}

// credit takes what a header from the peer gives.
func (l *link) credit(h *header) error {
	out := &l.out
	if h.limit.after(out.limit) < 0 || h.limit.after(out.sent) > receiveSlots+1 {
		return violation("credit up to send %d, at send %d of %d", h.limit, out.sent, out.limit)
	}
	out.limit = h.limit
	switch {
	case h.grant == noRoute:
	case out.tail.route() != direct:
		return violation("a grant for no tail")
	case h.grant == chunked:
		out.tail.lease.end()
	case h.grantAt.after(out.sent) < 0 || out.limit.after(h.grantAt) < 1:
		return violation("a grant at send %d, at send %d of %d", h.grantAt, out.sent, out.limit)
	default:
		for range h.grantAt.after(out.sent) {
			l.queueRequest(l.area.request(driver.Send, wordAt, 0), work{})
		}
		l.queueRequest(out.tail.lease.request(driver.Send), work{lease: out.tail.lease, endsTail: true})
		out.sent, out.tail = h.grantAt+1, tail{}
		out.tails--
	}
	return nil
}

// post hands the queue as many requests as it has room for.
func (l *link) post() {
	out := &l.out
	posted := out.work.Len() - len(out.requests)
	n := min(len(out.requests), out.depth-posted)
	if n == 0 || !l.mayPost() {
		return
	}
	n, l.refusal = l.queue.Post(out.requests[:n])
	out.requests = out.requests[:copy(out.requests, out.requests[n:])]
}

// finish ends the oldest request.
func (l *link) finish() {
	w := l.out.work.Pop()
	w.lease.end()
	if w.slot != 0 {
		l.out.free = append(l.out.free, w.slot)
	}
	if w.endsTail {
		l.status.TailsSent++
	}
	if w.endsTail || w.endsFrame {
		l.out.pending--
	}
	switch w.job {
	case jobSend:
	case jobHeader:
		l.out.headersFinished++
	case jobHiddenWrite:
		l.unflushed = append(l.unflushed, driver.Result{ID: w.id})
	case jobGPUWrite: // such a card may let a read overtake a write
		l.queueRequest(l.out.confirmations.Pop(), work{job: jobRead, id: w.id})
	case jobWrite:
		l.results = append(l.results, driver.Result{ID: w.id})
	case jobRead:
		l.unflushed = append(l.unflushed, driver.Result{ID: w.id})
		fallthrough
	case jobFlush:
		l.results, l.unflushed = append(l.results, l.unflushed...), l.unflushed[:0]
	}
}
