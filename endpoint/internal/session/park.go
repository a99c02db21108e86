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

	sweeper   *time.Timer
	sweepDue  bool
	sweptWhen uint64 // the session's activity
}

const (
	crowd       = 4
	sweepPeriod = time.Millisecond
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
		return
	}
	s.woken--
	if !woke {
		<-o.wake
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
