package session

import (
	"time"
	_ "unsafe" // for go:linkname
)

// timing keeps two clocks from interrupting a busy program: the bell's alarm, and Go's time slice.
//
// The alarm covers the gaps between the program's calls. Arming the link for each gap would cost more
// than a message does. Even pushing the alarm back can cost 10 µs in a virtual machine, so the longer
// the calls have kept coming, the further it is pushed.
type timing struct {
	alarmAt    instant // zero if the alarm is not set
	busySince  instant // zero after a pause in the calls
	sliceBegan instant // zero after a sleep
}

const (
	gapAlarm    = 500 * time.Microsecond
	maxGapAlarm = 2 * time.Millisecond
	// These take their place while output is being held back.
	packAlarm    = 80 * time.Microsecond
	maxPackAlarm = 120 * time.Microsecond
	firstAlarm   = 30 * time.Microsecond // for the first output of a burst, which may be all
	// maxSlice stays clear of the 10 ms after which Go takes the processor from a goroutine. If it finds
	// that one in C, its monitor thread then wakes some sixty times, on a core that a poller needs.
	maxSlice = 4 * time.Millisecond
)

// instant is monotonic time.
type instant = time.Duration

var epoch = time.Now()

func now() instant { return time.Since(epoch) }

// keepTime is called now and then by the goroutine that polls for o. It reports whether it let go of the mutex.
func (s *Session) keepTime(o *op, at instant) bool {
	if o != &s.idle && s.alarmAt != 0 {
		s.remind(at, !s.holding)
	}
	return s.renewSlice(at)
}

// remind makes sure that the alarm rings soon. With postpone, it also keeps it from
// ringing very soon.
func (s *Session) remind(at instant, postpone bool) {
	if s.busySince == 0 || s.parked > 0 && s.poller == nil { // a parked call must not pay for a long alarm
		s.busySince = at
	}
	earned := (at - s.busySince) / 8
	span := min(gapAlarm+earned, maxGapAlarm)
	margin := min(span/2, gapAlarm) // one poll can move a megabyte
	if packing := at - s.heldAt; packing < 2*gapAlarm {
		span = min(packAlarm+earned/8, maxPackAlarm)
		margin = min(span/4+packing, 3*span/4) // the next frame will take as long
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

// renewSlice reports whether it was time to go through the scheduler, for which it lets go of the mutex.
func (s *Session) renewSlice(at instant) bool {
	if s.sliceBegan == 0 {
		s.sliceBegan = at
	}
	if at-s.sliceBegan <= maxSlice {
		return false
	}
	s.sliceBegan = 0
	s.mu.Unlock()
	yieldLocally()
	s.mu.LockLast()
	return true
}

// yieldLocally is runtime.Gosched, but wakes no other thread, which would often take over the
// goroutine on the peer's core. The runtime keeps this name and signature for outside use.
//
//go:linkname yieldLocally runtime.goyield
func yieldLocally()
