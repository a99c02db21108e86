//go:build !linux || weft_portable

package bell

import (
	"sync"
	"time"
)

// A Bell is a channel, with a goroutine for each watch. The build tag weft_portable
// selects it on Linux, so that it is tested there.
type Bell struct {
	rung  chan struct{}
	done  chan struct{}
	timer *time.Timer

	mu      sync.Mutex
	watches map[int]*watch // nil once closed
}

// New returns a bell that watches nothing.
func New() (*Bell, error) {
	b := &Bell{rung: make(chan struct{}, 1), done: make(chan struct{}), watches: map[int]*watch{}}
	b.timer = time.AfterFunc(time.Hour, b.Ring)
	b.timer.Stop()
	return b, nil
}

// Watch rings once fd is ready, at once if it is so now.
func (b *Bell) Watch(fd int, interest Interest) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.watches == nil {
		return nil
	}
	w := b.watches[fd]
	if w == nil {
		var err error
		if w, err = newWatch(fd, b.Ring); err != nil {
			return err
		}
		b.watches[fd] = w
	}
	w.arm(interest)
	return nil
}

// Forget ends any watch of fd. It must come before fd is closed.
func (b *Bell) Forget(fd int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if w := b.watches[fd]; w != nil {
		w.close()
		delete(b.watches, fd)
	}
}

// Alarm rings after d, in place of any earlier alarm. Zero only cancels.
func (b *Bell) Alarm(d time.Duration) {
	if d == 0 {
		b.timer.Stop()
		return
	}
	b.timer.Reset(d)
}

// Ring ends the current Wait, or else the next one.
func (b *Bell) Ring() { signal(b.rung) }

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Wait sleeps until the bell rings. It reports false once the bell is closed.
func (b *Bell) Wait() bool {
	select {
	case <-b.rung:
		return true
	case <-b.done:
		return false
	}
}

// Close ends Wait. It is idempotent.
func (b *Bell) Close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.watches == nil {
		return
	}
	for _, w := range b.watches {
		w.close()
	}
	b.watches = nil
	b.timer.Stop()
	close(b.done)
}
