package session

import "time"

// parking counts the goroutines that wait while another makes progress.
//
// Waiting on two channels costs nearly twice what waiting on one does. So in a crowd a goroutine
// with a receive or a small op waits for that alone, and a sweep looks at the contexts of all. When
// the session falls quiet, the sweep sends them to wait for both, and stops.
type parking struct {
	parked int
	woken  int // and not yet running

	ripe      list[op] // done, and not yet woken
	ripeCount int
	ripeUntil instant
	wakeCost  time.Duration // what waking has lately cost the poller

	sweeper   *time.Timer
	sweepDue  bool
	sweptWhen uint64 // the session's activity
}

const (
	crowd       = 4
	sweepPeriod = 5 * time.Millisecond
	gatherSize  = 8 << 10
	wakeShare   = 50 // waking should take a fiftieth of the time
	maxRipening = time.Millisecond
)

// park sleeps until o is done or done is closed, or perhaps for less long.
func (s *Session) park(o *op, done <-chan struct{}, mayBeSwept bool) {
	if o.swept = nil; done != nil && mayBeSwept && o.inActive.linked() && !o.gathers() && s.parked+s.woken >= crowd {
		o.swept, done = done, nil
		s.scheduleSweep()
	}
	if o.parked = true; o.gathers() {
		o.parkedAt = now()
	}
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

// gathers reports whether o is so large that its goroutine may be woken together with others.
func (o *op) gathers() bool { return !o.receiving && o.size >= gatherSize }

// announce wakes the goroutine of an op that is done. Each wake-up has Go rouse another thread, and if no
// core is idle that takes 20 µs from the transfer. So while other ops keep the link busy, the poller
// lets a goroutine wait, at most as long again as it has, and then wakes several together.
func (s *Session) announce(o *op) {
	if !o.parked || !o.gathers() || s.poller == nil {
		s.unpark(o)
		return
	}
	if s.ripe.empty() {
		at := now()
		s.ripeUntil = at + min(at-o.parkedAt, wakeShare*s.wakeCost, maxRipening)
	}
	s.ripe.pushBack(&o.inQueue, o)
	s.ripeCount++
}

// ripened reports whether that gathering should end.
func (s *Session) ripened() bool {
	return s.ripeCount > 0 && (s.ripeCount >= s.parked-s.parked/8 || s.woken > 0 || !s.transferring() || now() > s.ripeUntil)
}

func (s *Session) transferring() bool {
	return s.small.segments+s.large.segments+s.loans.Len()+len(s.offering) > 0 || s.hasOutput()
}

// wakeRipe ends that gathering.
func (s *Session) wakeRipe() {
	if s.ripeCount == 0 {
		return
	}
	start := now()
	for o := range s.ripe.each {
		o.inQueue.unlink()
		s.unpark(o)
	}
	s.ripeCount, s.wakeCost = 0, max(now()-start, s.wakeCost-s.wakeCost/8)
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
