package session

import "github.com/weft/weft/endpoint/internal/driver"

const lonelyPeriod = 8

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
