package progress

import (
	"context"

	"github.com/weft/weft/endpoint/internal/waker"
)

// directSleep lets one waiter sleep on the connection's socket itself while the endpoint is mostly idle.
// Such a sleep cannot select, so the end of its context has to interrupt it.
type directSleep struct {
	sleeper *call

	cancel <-chan struct{} // of the context that waiters have brought lately
	calls  int             // how many in a row
	counts uint64          // the wait that was counted last
	stop   func() bool     // set once that context is watched
}

// lastingCalls show a context that outlasts its calls. Watching one allocates, so the others sleep on a channel.
const lastingCalls = 4

// borrowSocket returns nil unless w is to sleep directly. Input that waits for a GPU would end such a sleep at once.
func (c *Conn) borrowSocket(ctx context.Context, w *call) *waker.Direct {
	if c.cover != byWaker || c.direct.sleeper != nil || c.proto.Unread() || !c.engine.pace.idle.Load() || !c.watches(ctx) {
		return nil
	}
	socket := c.waker.Lend()
	if socket != nil {
		c.direct.sleeper = w
	}
	return socket
}

func (c *Conn) returnSocket() {
	c.direct.sleeper = nil
	c.waker.TakeBack()
	if c.cover == byWaker {
		c.setCover(uncovered)
		c.roused = true
	}
}

// watches reports whether the end of ctx will interrupt the connection's waiters.
func (c *Conn) watches(ctx context.Context) bool {
	d, cancel := &c.direct, ctx.Done()
	if cancel == nil {
		return true
	}
	if cancel != d.cancel {
		d.unwatch()
		d.cancel = cancel
	}
	if d.stop == nil && d.counts != c.waits {
		d.counts = c.waits
		if d.calls++; d.calls == lastingCalls {
			d.stop = context.AfterFunc(ctx, c.Interrupt)
		}
	}
	return d.stop != nil
}

func (d *directSleep) unwatch() {
	if d.stop != nil {
		d.stop()
	}
	d.cancel, d.calls, d.stop = nil, 0, nil
}
