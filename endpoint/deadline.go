package endpoint

import (
	"context"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// A deadline presents one of a net.Conn's deadlines as a context. Moving the deadline keeps the
// context, and so reaches calls in progress; only one that has expired is replaced.
type deadline struct {
	current atomic.Pointer[expiry]

	mu    sync.Mutex
	at    time.Time
	timer *time.Timer
}

type expiry struct {
	context.Context
	expire context.CancelFunc
}

func (e *expiry) Err() error {
	if e.Context.Err() != nil {
		return os.ErrDeadlineExceeded
	}
	return nil
}

func (d *deadline) context() context.Context { return d.current.Load() }

func (d *deadline) renew() {
	ctx, cancel := context.WithCancel(context.Background())
	d.current.Store(&expiry{ctx, cancel})
}

func (d *deadline) set(at time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.at = at; d.current.Load().Err() != nil {
		d.renew()
	}
	d.check()
}

func (d *deadline) stop() { d.set(time.Time{}) }

// check makes the context and the timer agree with d.at.
func (d *deadline) check() {
	switch left := time.Until(d.at); {
	case d.at.IsZero():
		if d.timer != nil {
			d.timer.Stop()
		}
	case left <= 0:
		d.current.Load().expire()
	case d.timer != nil:
		d.timer.Reset(left)
	default:
		d.timer = time.AfterFunc(left, func() {
			d.mu.Lock()
			defer d.mu.Unlock()
			d.check()
		})
	}
}
