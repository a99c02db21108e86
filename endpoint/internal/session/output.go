package session

import (
	"time"

	"github.com/weft/weft/endpoint/internal/bulk"
	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/endpoint/internal/wire"
)

// output is what has been written and not yet handed to the link. Small records gather in the
// outbox, which stays in this core's cache and takes them even when the link is full. Large ones
// are written straight into the open frame, behind all that the outbox held.
type output struct {
	outbox []byte
	moved  int // bytes of the outbox that are in frames already
	queued int // payload bytes of the messages in the outbox

	frame []byte // the link's room
	used  int
	full  bool // the link last had none

	unflushed bool // the link has frames that it has not been asked to send, or could not
	spoke     bool // since the last tick

	// burst means that the program has sent and not waited since, so that another Send by
	// burstEnds is likely one of many.
	burst     bool
	burstEnds instant
	holding   bool // messages are being packed
	held      int
	heldAt    instant
}

const (
	// A pack must fill and leave well within packAlarm.
	minPack, maxPack = 32 << 10, 96 << 10
	// Holding a largeMessage costs more in alarms than it saves in system calls.
	largeMessage = minPack - frameSlack
	groupSize    = 32
	// frameSlack keeps payloads at a round size, with room for a few heads.
	frameSlack = 128
	// A send counts as following another if it comes sooner than that one took, within these bounds.
	minBurstGap, maxBurstGap = time.Microsecond, 10 * time.Microsecond
)

// packSize is how much is packed before it is sent regardless. A link has large frames where each is dear.
func (s *Session) packSize() int { return min(max(s.limits.Frame/2, minPack), maxPack) }

func (s *Session) packed() int { return len(s.outbox) - s.moved + s.used }

// record queues a record with no payload.
func (s *Session) record(kind wire.Kind, args wire.Args) {
	s.outbox = wire.Append(s.outbox, kind, &args, nil)
}

// room returns the rest of the open frame, which has at least size bytes and follows all that
// was written before; or nil if the link is full.
func (s *Session) room(size int) []byte {
	if len(s.outbox) > 0 && !s.drainOutbox() || !s.openFrame(size) {
		return nil
	}
	return s.frame[s.used:]
}

func (s *Session) openFrame(size int) bool {
	if len(s.frame)-s.used >= size {
		return true
	}
	s.commit(driver.Buffer{})
	if s.frame = s.link.Reserve(size); s.full && s.frame != nil {
		s.work++ // the link will not ring for this room, and something else may be waiting for it
	}
	s.full = s.frame == nil
	s.armed = s.armed && !s.full
	return !s.full
}

func (s *Session) commit(tail driver.Buffer) {
	if s.used > 0 {
		s.link.Commit(s.used, tail)
		s.bytesOut += uint64(s.used + tail.Len())
		s.unflushed, s.spoke = true, true
	}
	s.frame, s.used = nil, 0
}

// drainOutbox moves whole records to frames, and reports whether none is left.
func (s *Session) drainOutbox() bool {
	for s.moved < len(s.outbox) {
		rest := s.outbox[s.moved:]
		if !s.openFrame(wire.Len(rest)) {
			s.compactOutbox()
			return false
		}
		room, size := s.frame[s.used:], len(rest)
		if size > len(room) {
			for size = 0; size+wire.Len(rest[size:]) <= len(room); {
				size += wire.Len(rest[size:])
			}
		}
		s.used += bulk.Publish(room, rest[:size])
		s.moved += size
	}
	s.outbox, s.moved, s.queued = s.outbox[:0], 0, 0
	return true
}

func (s *Session) compactOutbox() {
	if s.moved > len(s.outbox)/2 {
		s.outbox, s.moved = s.outbox[:copy(s.outbox, s.outbox[s.moved:])], 0
	}
	s.queued = min(s.queued, len(s.outbox)-s.moved)
}

// flush sends all that the link will take.
func (s *Session) flush() {
	if len(s.outbox) > 0 {
		s.drainOutbox()
	}
	if s.frame != nil {
		s.commit(driver.Buffer{})
	}
	if s.unflushed {
		s.unflushed = !s.link.Flush()
		s.armed = s.armed && !s.unflushed
	}
	s.holding, s.held = false, 0
}

// dispatch follows a Send that has written its message of size bytes. A lone or large message leaves
// at once. One that follows another closely is held, for the next to join it, until the frame is full,
// the program waits, or the alarm rings.
func (s *Session) dispatch(size int) {
	switch {
	case size >= largeMessage || s.packed() >= s.packSize():
		s.poll(&s.idle) // a program that only sends must still hear of credit and room
		at := now()
		s.burst, s.burstEnds = true, at+maxBurstGap
		if !s.ended() {
			s.remind(at, true)
		}
		s.renewSlice(at)
	case s.holding:
		// The peer can answer these while the other woken goroutines write theirs.
		if s.held++; s.held >= groupSize && s.woken >= groupSize/2 {
			s.flush()
		}
	case s.woken > 0: // they are likely to send too, and the last to leave will see to it
		s.holdOutput(now(), true)
	default:
		s.dispatchFirst()
	}
}

func (s *Session) dispatchFirst() {
	var start instant
	if backlog := s.rest != nil; s.burst || backlog { // a server with more requests has more answers
		if start = now(); start < s.burstEnds || backlog && start < s.burstEnds+maxSpin {
			s.holdOutput(start, true)
			return
		}
	}
	if s.poller != nil && s.poller != &s.idle || s.armed && s.parked > 0 {
		s.sharing = sharingSpins
	}
	s.flush()
	end, gap := now(), minBurstGap
	if s.burst {
		gap = min(max(end-start, minBurstGap), maxBurstGap)
	}
	s.burst, s.burstEnds = true, end+gap
	if s.unflushed || s.packed() > 0 || !s.armed && s.alarmAt == 0 {
		s.leave()
	}
}

// holdOutput leaves the output for later, and sees to it that later is soon. Only output
// that is fresh may postpone the alarm.
func (s *Session) holdOutput(at instant, fresh bool) {
	if at-s.heldAt > gapAlarm && (s.alarmAt == 0 || s.alarmAt > at+firstAlarm) {
		s.setAlarm(at, firstAlarm)
		fresh = false
	}
	s.holding, s.heldAt = true, at
	s.remind(at, fresh)
}
