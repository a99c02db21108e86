package ofitcp

import (
	"errors"
	"io"

	"github.com/weft/weft/endpoint/internal/bell"
	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/endpoint/internal/ring"
	"github.com/weft/weft/endpoint/internal/tcpcommon"
	"github.com/weft/weft/internal/unwind"
	"github.com/weft/weft/ofi"
)

// A link sends its frames and tails in as few messages as it can, since each is a system call. It has one
// receive posted at a time, since only a frame tells where the next message belongs. So a message is
// at most one tail, which lands in its place, and then as many whole parts as an empty inlet takes.
type link struct {
	connection
	hub       *hub
	id        uint64
	endpoint  *ofi.Endpoint
	resources unwind.Stack
	spool     tcpcommon.Spool
	inlet     tcpcommon.Inlet
	op        [1]ofi.Op
	vector    [4]ofi.Buffer // the most that the provider takes

	posted    int            // the parts at the front of the spool that the provider has
	messages  ring.Ring[int] // how many of those each send has
	injected  int            // frames since the last that will complete
	unpolled  bool           // a send may have completed at once, which the descriptor does not show
	receiving bool
	resting   bool // the inlet is to rest when the provider next lets go of it

	// Shared with the hub's other links, under its mutex.
	news     driver.Status
	sent     int
	received int // the size of a message that has come, or zero
	shutDown bool
	sleeper  *bell.Bell
}

const (
	injectSize = 128
	// maxInjected bounds what the provider queues for a peer that does not read: injects never complete.
	maxInjected = 64
	// Up to maxRider, the receiver copies a tail sooner than the sender could make one more message.
	maxRider = 160 << 10
)

func (l *link) Limits() driver.Limits { return tcpcommon.Limits }

func (l *link) Reserve(least int) []byte { return l.spool.Reserve(least) }

func (l *link) Commit(size int, tail driver.Buffer) { l.spool.Commit(size, tail) }

func (l *link) Flush() bool {
	l.hub.mu.Lock()
	defer l.hub.mu.Unlock()
	l.send()
	return l.posted == l.spool.Parts.Len() && !l.unpolled
}

func (l *link) send() {
	for parts, busy := &l.spool.Parts, false; l.posted < parts.Len() && l.news.Err == nil; {
		count, leads := l.gather(), parts.At(l.posted).Tail
		if leads && busy && count == 1 {
			return // in a stream of tails, the next frame is about to join this one
		}
		busy = busy || leads
		if first := parts.At(0); l.posted == 0 && count == 1 && len(first.Bytes) <= injectSize && l.injected < maxInjected {
			if !l.accepted(l.endpoint.Inject(first.Bytes, 0)) {
				return
			}
			parts.Pop()
			l.injected++
			continue
		}
		for i := range count {
			part := parts.At(l.posted + i)
			l.vector[i] = buffer(part.Bytes, part.Tail)
		}
		if !l.post(ofi.OpSend, l.vector[:count]) {
			return
		}
		l.messages.Push(count)
		l.posted, l.injected, l.unpolled = l.posted+count, 0, true
	}
}

// gather returns how many parts make the next message.
func (l *link) gather() (count int) {
	parts, room := &l.spool.Parts, tcpcommon.InletSize
	for ; count < len(l.vector) && l.posted+count < parts.Len(); count++ {
		part := parts.At(l.posted + count)
		if count > 0 || !part.Tail {
			if room -= len(part.Bytes); room < 0 || part.Tail && len(part.Bytes) > maxRider {
				break
			}
		}
	}
	return count
}

// buffer pins a tail. The link's own memory needs nothing.
func buffer(p []byte, tail bool) ofi.Buffer {
	if tail {
		return ofi.Bytes(p)
	}
	return ofi.Registered(p, 0)
}

func (l *link) post(kind ofi.OpKind, vector []ofi.Buffer) bool {
	op := &l.op[0]
	op.Kind, op.ID, op.Vector = kind, l.id, vector
	_, err := l.endpoint.Post(l.op[:])
	clear(vector)
	return l.accepted(err)
}

func (l *link) accepted(err error) bool {
	l.fail(err)
	return err == nil
}

func (l *link) receive() {
	if l.resting {
		l.resting = false
		l.inlet.Rest()
	}
	tail, own := l.inlet.Rooms(tcpcommon.InletSize)
	l.vector[0], l.vector[1] = buffer(tail, true), buffer(own, false)
	l.receiving = l.post(ofi.OpRecv, l.vector[:2])
}

// fail records the first fault. A full queue is none.
func (l *link) fail(err error) {
	switch {
	case err == nil || err == ofi.ErrAgain || l.news.Err != nil:
	case errors.Is(err, ofi.ErrCanceled):
		l.news.Err = io.EOF
	default:
		l.news.Err = err
	}
}

func (l *link) completed(c *ofi.Completion) {
	l.news.Moved = true
	switch {
	case c.Err != nil:
		l.fail(c.Err)
	case c.Kind == ofi.OpSend:
		l.sent++
	case c.Len == 0:
		l.fail(errors.New("the peer sent an empty message"))
	default:
		l.received = c.Len
	}
}

// wake reports whether the link was asleep.
func (l *link) wake() bool {
	asleep := l.sleeper != nil
	if asleep {
		l.sleeper.Ring()
		l.sleeper = nil
	}
	return asleep
}

func (l *link) Poll() driver.Status {
	h := l.hub
	h.mu.LockLast()
	h.claim(l)
	l.sleeper = nil
	if !l.receiving && l.inlet.Hungry() && l.news.Err == nil {
		l.receive()
	}
	if !l.unpolled {
		l.send()
	}
	l.news.ForOthers, l.unpolled = h.poll(l), false
	l.collect()
	status := l.news
	l.news = driver.Status{Err: status.Err}
	h.mu.Unlock()
	l.inlet.Report(&status)
	return status
}

// collect takes over what the hub has handed out.
func (l *link) collect() {
	for ; l.sent > 0; l.sent-- {
		for range l.messages.Pop() {
			if l.posted--; l.spool.Parts.Pop().Tail {
				l.news.TailsSent++
			}
		}
	}
	if l.received > 0 {
		l.inlet.Filled(l.received)
		l.received, l.receiving = 0, false
	} else if l.shutDown && l.inlet.Hungry() { // a receive posted after the end would wait for ever
		l.fail(io.EOF)
	}
}

func (l *link) Next() []byte { return l.inlet.Next() }

// Release leaves the next receive to Poll, which keeps it off the path from a request to its reply.
func (l *link) Release(tail driver.Buffer) { l.inlet.Release(tail) }

func (l *link) Arm(b *bell.Bell) bool {
	h := l.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	if l.news.Moved || l.news.Err != nil || l.shutDown || !l.receiving || l.posted < l.spool.Parts.Len() || l.unpolled {
		return false
	}
	if h.sentry == l || h.sentry == nil {
		h.sentry = l
		safe, err := h.watched.TryWait()
		if safe {
			if h.watcher != b {
				h.unwatch()
			}
			h.watcher, err = b, b.Watch(h.fd, bell.Readable)
		}
		if l.fail(err); !safe || err != nil {
			return false
		}
	}
	l.sleeper = b
	return true
}

func (l *link) Rest() {
	l.hub.mu.Lock()
	defer l.hub.mu.Unlock()
	l.fail(l.hub.pollEvents(l)) // the end of a connection that had nothing posted shows only there
	l.hub.relieve(l)
	l.spool.Rest()
	l.resting = true
}

func (l *link) Close() error { return l.resources.Close() }
