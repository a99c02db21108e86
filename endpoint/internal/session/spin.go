package session

import (
	"runtime"
	"sync/atomic"
	"time"
)

// spinning is what a session has learnt about how to wait.
type spinning struct {
	budget  time.Duration // how long to poll in vain before sleeping
	sleptAt instant
	procs   int32

	// sharing counts the spins that will let other goroutines run first, because some
	// have lately been calling while one polled.
	sharing int
	// crowded means that another thread, perhaps the peer's, wants this core.
	crowded bool
	// A core that is shared with a thread that never sleeps is best not given up, so after
	// meeting one the session does not spin for a time.
	banUntil instant
	ban      time.Duration
}

const (
	maxSpin      = 100 * time.Microsecond
	yieldEvery   = 4 * time.Microsecond
	switched     = 1200 * time.Nanosecond // a yield that takes longer ran another thread
	hogged       = 1500 * time.Microsecond
	maxBan       = time.Second
	sharingSpins = 32
)

// spinners counts the goroutines of this process that have been spinning for a while.
var spinners atomic.Int32

func currentProcs() int32 { return int32(runtime.GOMAXPROCS(0)) }

// adaptBudget learns from how long a sleep lasted until there was work.
func (s *Session) adaptBudget(slept time.Duration) {
	if s.budget+slept < 2*maxSpin {
		s.budget = maxSpin
	} else {
		s.budget /= 2
	}
}

// spin polls until o is done, done is closed, somebody else is woken or the budget runs
// out. It reports whether nobody else is there to make progress.
func (s *Session) spin(o *op, done <-chan struct{}) bool {
	s.poller = o
	share := s.sharing > 0 || s.procs == 1
	s.sharing = max(s.sharing-1, 0)
	var moved, yielded instant
	counted := false
	for work := s.work; ; work = s.work {
		progressed := s.poll(o)
		if o.done || s.woken > 0 || s.ended() || closed(done) {
			break
		}
		at := now()
		if o == &s.idle {
			progressed = s.work != work // messages alone can wait for their receiver
		} else if s.alarmAt != 0 {
			s.remind(at, true)
		}
		if progressed || moved == 0 {
			moved, yielded = at, at
		}
		if !progressed && (at-moved >= s.budget || at < s.banUntil) {
			break
		}

		yield := !progressed && (s.crowded || at-yielded >= yieldEvery)
		if yield && !counted {
			counted = true
			spinners.Add(1)
		}
		if schedule := !progressed && (share || yield && spinners.Load() >= s.procs); yield || schedule || s.mu.Wanted() {
			s.standAside(schedule, yield)
			if yield {
				yielded = at
			}
			if s.poller != o || o.done {
				break
			}
		}
	}
	if counted {
		spinners.Add(-1)
	}
	if s.poller == o {
		s.poller = nil
	}
	return !s.attended()
}

// standAside lets others take the mutex, and perhaps the processor or the core.
func (s *Session) standAside(schedule, yield bool) {
	s.mu.Unlock()
	if schedule {
		runtime.Gosched()
	}
	if !yield {
		s.mu.LockLast()
		return
	}
	before := now()
	yieldCore()
	after := now()
	s.mu.LockLast()
	s.crowded = after-before > switched
	if after-before > hogged {
		if before > s.banUntil+s.ban {
			s.ban = 0
		}
		s.ban = min(max(2*s.ban, hogged), maxBan)
		s.banUntil = after + s.ban
	}
}

func closed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}
