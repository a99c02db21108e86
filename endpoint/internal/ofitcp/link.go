package ofitcp

import (
	"errors"
	"fmt"
	"io"

	"github.com/weft/weft/endpoint/internal/bell"
	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/endpoint/internal/tcpcommon"
	"github.com/weft/weft/internal/pages"
	"github.com/weft/weft/internal/unwind"
	"github.com/weft/weft/ofi"
)

// A link sends each frame and each tail as one message. It has one receive posted at a time,
// since only a frame tells where the next message belongs.
type link struct {
	connection
	hub       *hub
	id        uint64
	endpoint  *ofi.Endpoint
	resources unwind.Stack
	spool     tcpcommon.Spool

	posted    int  // the parts at the front of the spool that the provider has
	injected  int  // frames since the last that will complete
	unpolled  bool // a send may have completed at once, which the descriptor does not show
	frame     []byte
	tail      driver.Buffer
	receiving bool
	resting   bool // the receive buffer is to be given back when the provider next lets go of it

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
	for parts := &l.spool.Parts; l.posted < parts.Len() && l.news.Err == nil; {
		var err error
		switch part := parts.At(l.posted); {
		case part.Tail:
			err = l.endpoint.Send(ofi.Bytes(part.Bytes), 0, l.id)
		case l.posted == 0 && l.injected < maxInjected && len(part.Bytes) <= tcpcommon.Prefix+injectSize:
			if err = l.endpoint.Inject(part.Bytes[tcpcommon.Prefix:], 0); err == nil {
				parts.Pop()
				l.injected++
				continue
			}
		default:
			err = l.endpoint.Send(ofi.Registered(part.Bytes[tcpcommon.Prefix:], 0), 0, l.id)
		}
		if err != nil {
			l.fail(err)
			return
		}
		l.posted, l.injected, l.unpolled = l.posted+1, 0, true
	}
}

func (l *link) receive() {
	into := ofi.Registered(l.spool.Receive[:tcpcommon.Limits.Frame], 0)
	if l.tail.Len() > 0 {
		into = ofi.Bytes(l.tail.Bytes())
	} else if l.resting {
		l.resting = false
		pages.Discard(l.spool.Receive)
	}
	err := l.endpoint.Recv(into, l.id)
	l.receiving = err == nil
	l.fail(err)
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
		l.fail(errors.New("the peer sent an empty frame"))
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
	if !l.receiving && l.frame == nil && l.news.Err == nil {
		l.receive()
	}
	l.send()
	l.news.ForOthers, l.unpolled = h.poll(l), false
	l.collect()
	status := l.news
	l.news = driver.Status{Err: status.Err}
	h.mu.Unlock()
	return status
}

// collect takes over what the hub has handed out.
func (l *link) collect() {
	for ; l.sent > 0; l.sent, l.posted = l.sent-1, l.posted-1 {
		if l.spool.Parts.Pop().Tail {
			l.news.TailsSent++
		}
	}
	switch {
	case l.received == 0:
		if l.shutDown && l.frame == nil { // a receive posted after the end would wait for ever
			l.fail(io.EOF)
		}
		return
	case l.tail.Len() == 0:
		l.frame = l.spool.Receive[:l.received]
	case l.received == l.tail.Len():
		l.tail, l.news.TailLanded = driver.Buffer{}, true
	default:
		l.fail(fmt.Errorf("the peer sent a tail of %d bytes for one of %d", l.received, l.tail.Len()))
	}
	l.received, l.receiving = 0, false
}

func (l *link) Next() []byte { return l.frame }

// Release leaves the next receive to Poll, which keeps it off the path from a request to its reply.
func (l *link) Release(tail driver.Buffer) { l.frame, l.tail = nil, tail }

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
