package session

import "time"

// parking counts the goroutines that wait while another makes progress.
//
// Waiting on two channels costs nearly twice what waiting on one does. So in a crowd a goroutine
// waits for its op alone, and a sweep looks at the contexts of all. When the session falls quiet,
// the sweep sends them to wait for both, and stops.
type parking struct {
	parked int
	woken  int // and not yet running

	ripe      list[op] // done, and not yet woken
	ripeUntil uint64   // the session's work

	sweeper   *time.Timer
	sweepDue  bool
	sweptWhen uint64 // the session's activity
}

const (
	crowd       = 4
	sweepPeriod = time.Millisecond
	longQueue   = 16
	ripeBytes   = 16 << 20
)

// park sleeps until o is done or done is closed, or perhaps for less long.
func (s *Session) park(o *op, done <-chan struct{}, mayBeSwept bool) {
	if o.swept = nil; done != nil && mayBeSwept && o.inActive.linked() && s.parked+s.woken >= crowd {
		o.swept, done = done, nil
		s.scheduleSweep()
	}
	o.parked = true
	s.parked++
	s.mu.Unlock()
	woke := true
	if done == nil {
		<-o.wake
	} else {
		select {
		case <-o.wake:
		case <-done:
			woke = false
		}
	}
	s.mu.Lock()
	if o.parked {
		o.parked = false
		s.parked--
		if o.done {
			o.inQueue.unlink()
		}
		return
	}
	s.woken--
	if !woke {
		<-o.wake
	}
}

// announce wakes the goroutine of an op that is done. Each wake-up has Go rouse another thread,
// which may take a core from the transfer. So in a long queue of large transfers, whose callers have
// waited for many others already, the poller gathers a few and wakes them together.
func (s *Session) announce(o *op) {
	if !o.parked || o.lane != &s.large || s.poller == nil || s.parked < longQueue {
		s.unpark(o)
		return
	}
	if s.ripe.empty() {
		s.ripeUntil = s.work + ripeBytes
	}
	s.ripe.pushBack(&o.inQueue, o)
}

// wakeRipe ends that gathering.
func (s *Session) wakeRipe() {
	for o := range s.ripe.each {
		o.inQueue.unlink()
		s.unpark(o)
	}
}

func (s *Session) unpark(o *op) {
	if o.parked {
		o.parked = false
		s.parked--
		s.woken++
		o.wake <- struct{}{}
	}
}

func (s *Session) scheduleSweep() {
	switch {
	case s.sweepDue:
	case s.sweeper == nil:
		s.sweeper = time.AfterFunc(sweepPeriod, s.sweep)
	default:
		s.sweeper.Reset(sweepPeriod)
	}
	s.sweepDue = true
}

func (s *Session) sweep() {
	s.mu.Lock()
	defer s.mu.Unlock()
	quiet := s.activity() == s.sweptWhen
	s.sweepDue, s.sweptWhen = false, s.activity()
	for o := range s.ops.active.each {
		switch {
		case !o.parked || o.swept == nil:
		case quiet || closed(o.swept):
			s.unpark(o)
		default:
			s.scheduleSweep()
		}
	}
}
