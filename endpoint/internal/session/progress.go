package session

import "runtime"

// Who makes progress. At any time one of these holds:
//
//   - a goroutine polls: one that waits for an op, or else the background one;
//   - a woken goroutine is about to run, and will see to it when it leaves;
//   - the background goroutine stands by, and is about to run;
//   - the link is armed, and rings the background goroutine's bell;
//   - the bell's alarm is set.
type progress struct {
	poller *op
	idle   op // the background goroutine's, never done
	// lookout stands for a receive that is the only call. It is done as soon as there is a frame, from
	// which that receive mostly takes its message, with none of the bookkeeping of an op.
	lookout op
	standby bool // the background goroutine is about to run
	armed   bool

	// eager counts the gaps for which the link is armed after all, because work has lately
	// had to wait for the alarm.
	eager     int
	forOthers bool // of the last poll
	// calls counts the program's calls since the alarm was set or the link armed.
	calls  int
	lonely uint // requests since the last that had another right behind it
	timing
	parking
	spinning
}

const (
	eagerGaps = 128
	busyCalls = 8
)

// await reports whether o finished before done was closed.
func (s *Session) await(o *op, done <-chan struct{}) bool {
	for first := true; !o.done && (first || !closed(done)); first = false {
		if s.woken == 0 && (s.poller == nil || s.poller == &s.idle) && s.spin(o, done) && !o.done {
			s.sleep()
		}
		if !o.done {
			s.park(o, done, first)
		}
	}
	return o.done
}

// mayLookOut reports whether nothing else is going on, so that a receive may be the lookout.
func (s *Session) mayLookOut() bool {
	return !s.attended() && s.ops.active.empty() && s.rest == nil && s.recvErr == nil
}

func (s *Session) attended() bool { return s.poller != nil || s.woken > 0 || s.ended() }

// covered reports whether progress needs nothing more from the caller.
func (s *Session) covered() bool { return s.attended() || s.armed && !s.hasOutput() }

// leave ends a call that may have been the one making progress.
func (s *Session) leave() {
	switch {
	case s.covered() || s.standby:
	case s.eager > 0:
		s.eager--
		s.sleep()
	case s.packed() > 0 || !s.small.ops.empty() || !s.sendQueue.empty() || s.finOwed:
		s.holdOutput(now(), false)
	case s.alarmAt == 0 || s.parked > 0:
		s.remind(now(), false)
	}
}

// kick gets output moving for a caller that will not be back.
func (s *Session) kick() {
	if s.ended() {
		return
	}
	s.push()
	if !s.covered() {
		s.sleep()
	}
}

// sleep arms the link, or leaves what keeps coming to the background goroutine.
func (s *Session) sleep() {
	for range 3 {
		moved := s.poll(&s.idle)
		if s.attended() {
			return
		}
		if !moved && s.armStages() && (s.stalled || s.link.Arm(s.bell)) {
			s.armed, s.calls, s.sleptAt = true, 0, now()
			s.busySince, s.sliceBegan = 0, 0
			s.cancelAlarm()
			return
		}
	}
	s.bell.Ring()
}

func (s *Session) runBackground() {
	for s.bell.Wait() {
		s.mu.LockLast()
		s.attend()
		s.mu.Unlock()
	}
	s.mu.Lock()
	cause := s.failure()
	s.mu.Unlock()
	s.config.Ended(cause)
}

// attend answers the bell.
func (s *Session) attend() {
	at, wasArmed := now(), s.armed
	overdue := s.alarmAt != 0 && at >= s.alarmAt
	if overdue {
		s.alarmAt = 0
	}
	s.armed = false
	if s.poller != nil || s.ended() {
		return
	}
	if s.calls < busyCalls {
		s.busySince = 0
	}
	work, woken := s.work, s.woken
	if s.poll(&s.idle) && wasArmed {
		s.adaptBudget(at - s.sleptAt)
	}
	worked := s.work != work
	if overdue && s.calls < busyCalls && (worked || s.woken > woken || s.forOthers) {
		s.eager = eagerGaps
	}
	if s.woken > woken && s.budget == 0 {
		s.standBy()
	}
	switch {
	case s.covered():
	case worked:
		if s.spin(&s.idle, nil) {
			s.sleep()
		}
	case s.calls >= busyCalls && s.parked == 0: // the program will poll in a moment
		s.calls = 0
		s.remind(at, false)
	default:
		s.sleep()
	}
}

// standBy lets a goroutine that has slept long run first, and answer, before anybody spends time on
// the link or the alarm.
func (s *Session) standBy() {
	s.standby = true
	s.mu.Unlock()
	runtime.Gosched()
	s.mu.LockLast()
	s.standby = false
}
