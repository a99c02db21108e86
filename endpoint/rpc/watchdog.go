package rpc

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Waking another thread takes longer than all the rest of a small call. So a connection's reader runs the handlers
// of quick methods itself, and a watchdog gives the connection a new reader if one of them turns out to be slow.
const (
	quickRun = 20 * time.Microsecond
	// packetBudget is how long the reader runs the handlers of one packet. The others get goroutines, and so other cores.
	packetBudget = 50 * time.Microsecond
	watchPeriod  = time.Millisecond
	// A slow run has to be made good by a quick one for each atonement that it would have held the reader.
	atonement = 500 * time.Nanosecond
	firstRuns = 8
)

// A trackRecord says whether a method's runs have lately been quick. A lost update does no harm.
type trackRecord struct{ quickRuns atomic.Int32 } // below zero after slow ones

func (r *trackRecord) quick() bool { return r.quickRuns.Load() >= firstRuns }

func (r *trackRecord) note(took time.Duration) {
	switch runs := r.quickRuns.Load(); {
	case took > quickRun:
		r.quickRuns.Store(min(runs, -int32(min(took, 2*watchPeriod)/atonement)))
	case runs < firstRuns:
		r.quickRuns.Store(runs + 1)
	}
}

// A turn counts the times that a reader has entered and left a handler, so it is odd while one runs.
type turn struct {
	count   atomic.Uint64
	watched atomic.Bool
	seen    uint64 // the watchdog's
}

// A watchdog looks at the sessions whose readers have lately run handlers. It has a timer only while there are any.
type watchdog struct {
	mu       sync.Mutex
	sessions []*serverSession
	timer    *time.Timer
}

// enter precedes a handler on the reader of s.
func (w *watchdog) enter(s *serverSession) (count uint64) {
	if count = s.turn.count.Add(1); s.turn.watched.Load() || s.turn.watched.Swap(true) {
		return count
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	switch w.sessions = append(w.sessions, s); {
	case w.timer == nil:
		w.timer = time.AfterFunc(watchPeriod, w.look)
	case len(w.sessions) == 1:
		w.timer.Reset(watchPeriod)
	}
	return count
}

// leave reports whether the turn that began with count was still on. Whoever ends it is the reader.
func (t *turn) leave(count uint64) bool { return t.count.CompareAndSwap(count, count+1) }

func (w *watchdog) look() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.sessions = slices.DeleteFunc(w.sessions, rests); len(w.sessions) > 0 {
		w.timer.Reset(watchPeriod)
	}
}

// rests relieves a reader that has been in one handler since the last look, and reports whether s needs no more looks.
func rests(s *serverSession) bool {
	t := &s.turn
	count := t.count.Load()
	if count != t.seen {
		t.seen = count
		return false
	}
	if count%2 == 1 && t.leave(count) {
		go s.relieve()
		return false
	}
	t.watched.Store(false)
	return t.count.Load() == count || t.watched.Swap(true) // a reader that has just entered may have seen it watched
}
