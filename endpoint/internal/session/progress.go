package session

import (
	"runtime"
	"time"

	"github.com/weft/weft/endpoint/internal/driver"
)

// Who makes progress. At any time one of these holds:
//
//   - a goroutine polls: one that waits for an op, or else the background one;
//   - a woken goroutine is about to run, and will see to it when it leaves;
//   - the background goroutine stands by, and is about to run;
//   - the link is armed, and rings the background goroutine's bell;
//   - the bell's alarm is set.
//
// The alarm covers the gaps between a busy program's calls. Arming the link for each gap would
// cost more than a message does. Pushing the alarm back can cost 10 µs in a virtual machine, so the
// longer the program has kept calling, the further it is pushed.
type progress struct {
	poller *op
	idle   op // the background goroutine's, never done
	// lookout stands for a receive that is the only call. It is done as soon as there is a frame, from
	// which that receive mostly takes its message, with none of the bookkeeping of an op.
	lookout op
	standby bool // the background goroutine is about to run
	armed   bool

	alarmAt   instant // zero if the alarm is not set
	busySince instant // zero unless the program has been calling since the link last slept
	// eager counts the gaps for which the link is armed after all, because work has lately
	// had to wait for the alarm.
	eager     int
	forOthers bool // of the last poll
	// calls counts the program's calls since the alarm was set or the link armed.
	calls  int
	lonely uint // requests since the last that had another right behind it
	parking
	spinning
}

const (
	gapAlarm     = 500 * time.Microsecond
	maxGapAlarm  = 2 * time.Millisecond
	packAlarm    = 120 * time.Microsecond // in place of gapAlarm while output is being held back
	firstAlarm   = 30 * time.Microsecond  // for the first output of a burst, which may be all
	eagerGaps    = 128
	lonelyPeriod = 8
	busyCalls    = 8
)

// instant is monotonic time.
type instant = time.Duration

var epoch = time.Now()

func now() instant { return time.Since(epoch) }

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
	case s.alarmAt == 0:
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

// remind makes sure that the alarm rings soon. With postpone, it also keeps it from
// ringing very soon.
func (s *Session) remind(at instant, postpone bool) {
	if s.busySince == 0 {
		s.busySince = at
	}
	span := min(gapAlarm+(at-s.busySince)/8, maxGapAlarm)
	margin := min(span/2, gapAlarm) // one poll can move a megabyte
	if at-s.heldAt < 2*gapAlarm {
		span, margin = packAlarm, packAlarm/4
	}
	if s.alarmAt == 0 || s.alarmAt > at+span || postpone && s.alarmAt < at+margin {
		s.setAlarm(at, span)
	}
}

func (s *Session) setAlarm(at instant, span time.Duration) {
	s.alarmAt, s.calls = at+span, 0
	s.bell.Alarm(span)
}

func (s *Session) cancelAlarm() {
	if s.alarmAt != 0 {
		s.alarmAt = 0
		s.bell.Alarm(0)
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
			s.armed, s.calls, s.sleptAt, s.busySince = true, 0, now(), 0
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

// poll makes one round of progress, and reports whether there was any. Once o is done it may
// leave records unread, so that the next receive can take its message straight from the frame.
func (s *Session) poll(o *op) bool {
	if s.ended() {
		return false
	}
	s.armed = false
	moved := !s.packing(o) && s.push()
	work := s.work
	heard, err := s.hear(o)
	return s.respond(o, work, heard, err) || moved
}

// packing reports whether output waits until o has looked for its message. If that is there already, its
// caller has a backlog to answer, and will add to the output.
func (s *Session) packing(o *op) bool { return s.holding && o.receiving }

// respond ends a round in which hearing began at work, and reports whether there was progress.
func (s *Session) respond(o *op, work uint64, heard bool, err error) bool {
	if err == nil && s.work != work && !o.done && s.woken == 0 {
		err = s.hearMore(o, work+smallOp)
	}
	switch packing := s.packing(o); {
	case err != nil:
		s.conclude(err)
	case o.done && (packing || o == &s.lookout):
	case packing || heard:
		return s.push() || heard
	}
	return heard || err != nil
}

// hearMore reads on while small requests keep coming, so that one frame answers them all. That
// costs a lone request one more poll, so while it finds nothing it is tried only now and then.
func (s *Session) hearMore(o *op, workLimit uint64) error {
	if s.lonely++; s.lonely > 1 && s.lonely%lonelyPeriod != 0 {
		return nil
	}
	for i := 0; i < maxExtraPolls && s.work < workLimit && !o.done; i++ {
		if heard, err := s.hear(o); !heard || err != nil {
			return err
		}
		s.lonely = 0
	}
	return nil
}

// hear takes in what the link and the stages have finished.
func (s *Session) hear(o *op) (heard bool, err error) {
	if s.unread {
		if heard, err = s.read(o); o.done || err != nil {
			return heard, err
		}
	}
	more, err := s.takeIn(o, s.link.Poll())
	return heard || more, err
}

// takeIn is the part of hear that follows the link's Poll.
func (s *Session) takeIn(o *op, status driver.Status) (heard bool, err error) {
	s.forOthers = status.ForOthers
	if !status.Moved && status.Err == nil && !s.staging() {
		return false, nil
	}
	s.tailsSent(status.TailsSent)
	if status.TailLanded {
		s.tailLanded()
	}
	s.finishTransfers()
	settled, err := s.pollStages()
	if err != nil {
		return false, err
	}
	read, err := s.read(o)
	if err == nil && !s.unread {
		err = status.Err
	}
	return status.Moved || settled || read, err
}

// push turns waiting work into frames and sends them. It reports whether it got anywhere.
func (s *Session) push() bool {
	work := s.work
	if !s.sendQueue.empty() {
		s.pumpSends()
	}
	if s.hasPieces() {
		s.issuePieces()
	}
	if len(s.transfers) > 0 {
		s.postTransfers()
	}
	if s.outgoing.Len() > 0 {
		s.emitPayloads()
	}
	if s.finOwed && s.onlyReceiving() {
		s.acknowledgeFin()
	}
	s.flush()
	return s.work != work
}

// hasOutput reports whether push may have something to do.
func (s *Session) hasOutput() bool {
	return s.packed() > 0 || !s.sendQueue.empty() || s.hasPieces() || s.outgoing.Len() > 0 || s.finOwed
}
