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
	// crowded counts the yields in a row that ran another thread, perhaps the peer's.
	crowded int
	// A core that is shared with a thread that never sleeps is best not given up, so after
	// meeting one the session does not spin for a time.
	banUntil instant
	ban      time.Duration
}

const (
	maxSpin       = 100 * time.Microsecond
	bulkSpin      = 500 * time.Microsecond
	yieldEvery    = 16 * time.Microsecond
	switched      = 1200 * time.Nanosecond // a yield that takes longer ran another thread
	hogged        = 1500 * time.Microsecond
	maxBan        = time.Second
	sharingSpins  = 32
	maxExtraPolls = 32
	maxCrowded    = 64
	lookoutTime   = 10 * time.Microsecond
	stride        = 24 // polls between two looks at the clock, which can cost more than they do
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
	pace := pace{share: s.sharing > 0 || s.procs == 1}
	s.sharing = max(s.sharing-1, 0)
	for extra := 0; s.poller == o; {
		work, moved := s.work, false
		if pace.quiet {
			// The link is polled from here because each caller between the program and the provider costs
			// a mispredicted return, once the provider's own calls have filled the processor's stack of them.
			status := s.link.Poll()
			for i := 0; i < stride && !status.Moved && !s.mu.Wanted(); i++ {
				status = s.link.Poll()
			}
			heard, err := s.takeIn(o, status)
			moved = s.respond(o, work, heard, err)
		} else {
			moved = s.poll(o)
		}
		worked := s.work != work
		pace.quiet = false
		if s.ended() {
			break
		}
		if s.ripened() {
			s.wakeRipe()
		}
		if o.done || s.woken > 0 {
			// Waking several together lets them send together.
			if extra++; !moved || s.work-work > smallOp || s.parked == 0 || extra > maxExtraPolls {
				break
			}
			continue
		}
		s.burst = s.burst && moved
		pace.quiet = !moved && !s.unread && !s.staging()
		// For the background goroutine, messages are no progress: they can wait for their receiver.
		if closed(done) || !s.keepPace(o, &pace, worked || moved && o != &s.idle) || o.done {
			break
		}
	}
	if pace.looked == 0 && !s.ended() {
		s.keepTime(o, now())
	}
	s.wakeRipe()
	if pace.counted {
		spinners.Add(-1)
	}
	if s.poller == o {
		s.poller = nil
	}
	return !s.attended()
}

// patience is how long to poll in vain. A large transfer shows no progress for a while, and
// sleeping in the middle of it would make the peer pay for a wake-up with every packet.
func (s *Session) patience() time.Duration {
	if s.tail.kind != 0 || s.loans.Len() > 0 || s.large.segments > 0 {
		return bulkSpin
	}
	return s.budget
}

// pace is the state of one spin.
type pace struct {
	looked, moved, yielded instant
	share, counted         bool
	// quiet means that only the link can have news: the last poll had none, and the mutex has been held since.
	quiet bool
}

// keepPace lets others run when that is due, and reports whether to go on polling.
func (s *Session) keepPace(o *op, p *pace, progressed bool) bool {
	at := now()
	if s.keepTime(o, at) {
		p.quiet = false
	}
	if progressed || p.looked == 0 {
		p.moved = at
	}
	if p.looked == 0 {
		p.yielded = at
	}
	p.looked = at
	if !progressed && (at-p.moved >= s.patience() || at < s.banUntil || o == &s.lookout && at-p.moved >= lookoutTime) {
		return false
	}

	yield := at-p.yielded >= 4*yieldEvery || !progressed && (s.crowded > 0 || at-max(p.yielded, p.moved) >= yieldEvery)
	if yield && !progressed && s.crowded > maxCrowded && runtime.NumCPU() > 1 {
		if o != &s.lookout { // which is followed by the receive's own spin
			s.crowded = 1
		}
		return false // the scheduler looks for an idle core when a thread wakes
	}
	if yield && !p.counted {
		p.counted = true
		spinners.Add(1)
	}
	switch schedule := !progressed && (p.share || yield && spinners.Load() >= s.procs); {
	case yield:
		p.yielded = at
		fallthrough
	case schedule || s.mu.Wanted():
		s.standAside(schedule, yield)
		p.quiet = false
	}
	return true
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
	if s.crowded++; after-before < switched {
		s.crowded = 0
	}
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
