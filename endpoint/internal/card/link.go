package card

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/endpoint/internal/waker"
	"github.com/weft/weft/internal/registry"
	"github.com/weft/weft/mr"
)

// A link is a [driver.Link] over one queue.
type link struct {
	queue  driver.Queue
	area   area
	limits driver.Limits
	status driver.Status // what the next Poll reports
	out    outbound
	in     inbound

	// refusal is the error of a post. It breaks the link only in the next Poll, which first
	// takes the frames that had arrived.
	refusal error

	results   []driver.Result // for Finished
	unflushed []driver.Result // of writes that await a read

	name         string
	transport    *transport
	table        *registry.Table
	registrar    mr.Registrar
	ownRegistrar bool // it goes away with the queue
	cache        *mr.Cache
	pins         []mr.Registration
	closed       bool
}

func (l *link) Limits() driver.Limits { return l.limits }

func (l *link) broken() bool { return l.status.Err != nil }

func (l *link) mayPost() bool { return l.refusal == nil && !l.broken() }

// fail keeps the first cause.
func (l *link) fail(err error) {
	if !l.broken() {
		l.status.Err = fmt.Errorf("%s: %w", l.name, err)
		l.queue.Halt()
	}
}

func (l *link) Poll() driver.Status {
	if !l.broken() {
		finished, sizes, err := l.queue.Poll(l.in.sizes[:0])
		l.in.sizes = sizes
		for range finished {
			l.finish()
		}
		for _, size := range sizes {
			l.receive(size)
		}
		if err = cmp.Or(err, l.refusal); err != nil {
			l.fail(err)
		}
		l.absorb()
		l.status.Moved = l.status.Moved || l.status.TailsLanded > 0 || finished > 0 || len(sizes) > 0
		l.Flush()
	}
	status := l.status
	l.status = driver.Status{Err: status.Err}
	return status
}

func (l *link) Arm(w *waker.Waker) bool {
	l.Flush()
	if l.out.refused && l.hasRoom() {
		l.out.refused = false
		return false
	}
	return l.status == driver.Status{} && l.refusal == nil && l.queue.Arm(w)
}

// Rest keeps the area, as the peer may fill the receives at any time.
func (l *link) Rest() { l.Flush() }

func (l *link) Close() (err error) {
	if l.closed {
		return nil
	}
	l.closed = true
	l.fail(net.ErrClosed)
	for l.out.work.Len() > 0 {
		w := l.out.work.Pop()
		w.lease.end()
	}
	for l.out.frames.Len() > 0 {
		f := l.out.frames.Pop()
		f.tail.lease.end()
	}
	l.out.tail.lease.end()
	l.in.tail.lease.end()
	for _, pin := range slices.Backward(l.pins) {
		err = errors.Join(err, pin.Close())
	}
	if l.ownRegistrar {
		err = errors.Join(err, l.transport.closeCache(l.registrar), l.table.Forget(l.registrar))
	}
	return errors.Join(err, l.queue.Close())
}
