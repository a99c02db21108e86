package endpoint

import (
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft/weft/endpoint/internal/progress"
)

// A deadline is one of a net.Conn's, as the context of its calls. It can be moved, also after it has
// passed, so it has no Done channel: it interrupts the connection's calls instead, which then ask Err.
type deadline struct {
	passed atomic.Bool
	conn   *progress.Conn

	mu    sync.Mutex
	at    time.Time
	timer *time.Timer
}

func (*deadline) Deadline() (time.Time, bool) { return time.Time{}, false }
func (*deadline) Done() <-chan struct{}       { return nil }
func (*deadline) Value(any) any               { return nil }

func (d *deadline) Err() error {
	if d.passed.Load() {
		return os.ErrDeadlineExceeded
	}
	return nil
}

func (d *deadline) set(at time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.at = at
	d.check()
}

func (d *deadline) stop() { d.set(time.Time{}) }

// check makes passed and the timer agree with d.at.
func (d *deadline) check() {
	left := time.Until(d.at)
	switch d.passed.Store(!d.at.IsZero() && left <= 0); {
	case d.at.IsZero():
		if d.timer != nil {
			d.timer.Stop()
		}
	case left <= 0:
		d.conn.Interrupt()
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
