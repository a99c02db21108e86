package rpc

import (
	"context"
	"sync"
	"time"
)

// A callContext is a handler's. It has a channel and a timer only once somebody waits for it, which a quick handler does not.
type callContext struct {
	deadline time.Time

	mu      sync.Mutex
	err     error
	watched *watchedContext
}

type watchedContext struct {
	context.Context
	cancel context.CancelFunc
	timer  *time.Timer
}

func (c *callContext) Deadline() (time.Time, bool) { return c.deadline, !c.deadline.IsZero() }

func (c *callContext) Value(any) any { return nil }

func (c *callContext) Done() <-chan struct{} { return c.watch().Done() }

// AfterFunc spares package context a goroutine for each child.
func (c *callContext) AfterFunc(f func()) (stop func() bool) { return context.AfterFunc(c.watch(), f) }

func (c *callContext) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil && c.watched == nil && !c.deadline.IsZero() && time.Until(c.deadline) <= 0 {
		c.err = context.DeadlineExceeded
	}
	return c.err
}

func (c *callContext) watch() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.watched == nil {
		w := new(watchedContext)
		w.Context, w.cancel = context.WithCancel(context.Background())
		if c.watched = w; c.err != nil {
			w.cancel()
		} else if !c.deadline.IsZero() {
			w.timer = time.AfterFunc(time.Until(c.deadline), func() { c.end(context.DeadlineExceeded) })
		}
	}
	return c.watched.Context
}

// end keeps the first cause.
func (c *callContext) end(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil {
		return
	}
	if c.err = cause; c.watched != nil {
		if c.watched.cancel(); c.watched.timer != nil {
			c.watched.timer.Stop()
		}
	}
}
