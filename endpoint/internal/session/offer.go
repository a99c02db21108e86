package session

import (
	"fmt"
	"math"
	"time"

	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/endpoint/internal/wire"
)

// offers are the large messages, which stay in the sender's buffer until a receiver pulls
// them. Either side can give up at any point and nothing is consumed; once the last byte has
// been asked for, the receiver decides whether the message counts as delivered.
type offers struct {
	// As a sender.
	lastOffer uint64
	offering  map[uint64]*op

	// As a receiver. An offer that holds up a waiting receive is fetched into the inbox.
	offered     map[uint64]*message
	lastOffered uint64
	fetchTimer  *time.Timer
	fetchDue    bool
	fetches     int // under way
	fetched     int // bytes, those under way included
	stuckFor    time.Duration
	freedThen   uint64
}

// fetchDelay gives the receiver of an offer time to come for it, which saves a copy.
const fetchDelay = 2 * time.Millisecond

func (s *Session) makeOffer(o *op, m *send) bool {
	if !s.affords(0) {
		return false
	}
	s.spent += cost(0)
	s.lastOffer++
	if s.offering == nil {
		s.offering = map[uint64]*op{}
	}
	s.offering[s.lastOffer] = o
	o.offer, o.pulled = s.lastOffer, false
	o.pending++
	s.record(wire.Offer, wire.Args{uint64(m.class), m.tag, uint64(m.local.Len()), o.offer})
	return true
}

func (s *Session) onPull(id, offset, size uint64) error {
	if err := s.checkAnswerable(size); err != nil {
		return err
	}
	o := s.offering[id]
	if o == nil || o.stopCause != nil {
		s.enqueue(segment{kind: wire.Refused, refusal: noRegion})
		return nil
	}
	whole := o.sends[o.nextSend].local
	if !inside(offset, size, whole.Len()) {
		return violation("it pulled %d bytes at %d of a message of %d", size, offset, whole.Len())
	}
	o.pulled = o.pulled || offset+size == uint64(whole.Len())
	o.pending++
	s.enqueue(segment{kind: wire.Data, op: o, local: whole.Slice(int(offset), int(size))})
	return nil
}

// withdrawOffer reports whether the message will certainly not arrive. If not, the peer will say.
func (s *Session) withdrawOffer(o *op) bool {
	s.record(wire.Withdraw, wire.Args{o.offer})
	if o.pulled {
		return false
	}
	s.closeOffer(o)
	return true
}

func (s *Session) closeOffer(o *op) {
	delete(s.offering, o.offer)
	o.offer = 0
	o.pending--
}

func (s *Session) onOfferAnswered(id uint64, taken bool) {
	o := s.offering[id]
	if o == nil || !taken && o.stopCause == nil {
		return
	}
	s.closeOffer(o)
	if taken {
		o.nextSend++
	} else {
		o.abandon(o.stopCause)
	}
	s.advance(o)
}

func (s *Session) onOffer(rawClass, tag, size, id uint64) error {
	class, err := classOf(rawClass, tag)
	if err != nil {
		return err
	}
	if class == wire.Stream || size == 0 || size > math.MaxInt || id <= s.lastOffered {
		return violation("an offer of %d bytes with id %d", size, id)
	}
	if err := s.charge(0); err != nil {
		return err
	}
	m := newMessage(0)
	m.size, m.data, m.offer = int(size), nil, id
	if s.offered == nil {
		s.offered = map[uint64]*message{}
	}
	s.offered[id], s.lastOffered = m, id
	s.store(class, tag, m, true)
	return nil
}

// pull makes the receive o get the bytes of m.
func (s *Session) pull(o *op, m *message) {
	o.claim, m.claim = m, o
	o.onePiece[0] = piece{kind: wire.Pull, local: o.dst.Slice(0, m.size), region: m.offer}
	o.pieces, o.nextPiece = o.onePiece[:], 0
	s.queuePieces(o, m.size)
}

// fetching reports whether o pulls an offer into the inbox, rather than for a caller.
func (o *op) fetching() bool { return o.wake == nil }

func (s *Session) endPull(o *op) {
	m := o.claim
	s.unclaim(m)
	if o.err == nil {
		s.record(wire.Taken, wire.Args{m.offer})
		if o.fetching() {
			m.data = o.dst.Bytes()
			s.fetched += m.size
			delete(s.offered, m.offer)
		} else {
			s.discard(m)
			m.recycle()
		}
	}
	s.finish(o)
	s.rematch()
}

func (s *Session) unclaim(m *message) {
	if m.claim.fetching() {
		s.fetches--
		s.fetched -= m.size
	}
	m.claim.claim, m.claim = nil, nil
}

func (s *Session) onWithdraw(id uint64) {
	s.record(wire.Declined, wire.Args{id})
	m := s.offered[id]
	if m == nil {
		return
	}
	o := m.claim
	if o != nil {
		s.unclaim(m)
		s.withdrawPieces(o)
	}
	s.discard(m)
	m.recycle()
	if o != nil {
		s.advance(o)
	}
	s.rematch()
}

// dropOffers forgets the messages that can no longer be pulled.
func (s *Session) dropOffers() {
	for _, m := range s.offered {
		m.unlink()
	}
	if s.fetchTimer != nil {
		s.fetchTimer.Stop()
	}
	s.offering, s.offered = nil, nil
}

func (s *Session) scheduleFetch() {
	if s.fetchDue || s.oldestOffer() == nil {
		return
	}
	s.fetchDue = true
	if s.fetchTimer == nil {
		s.fetchTimer = time.AfterFunc(fetchDelay, s.fetch)
	} else {
		s.fetchTimer.Reset(fetchDelay)
	}
}

// oldestOffer returns the first that nobody is pulling.
func (s *Session) oldestOffer() (oldest *message) {
	for _, m := range s.offered {
		if m.claim == nil && (oldest == nil || m.offer < oldest.offer) {
			oldest = m
		}
	}
	return oldest
}

// pulling reports whether any offer is on its way in.
func (s *Session) pulling() bool {
	for _, m := range s.offered {
		if m.claim != nil {
			return true
		}
	}
	return false
}

func (s *Session) fetch() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fetchDue = false
	m := s.oldestOffer()
	if m == nil || !s.anyWaiting() || m.size > s.config.EarlyBytes-s.fetched-int(s.received-s.freed) {
		return
	}
	o := &op{receiving: true, dst: driver.Host(make([]byte, m.size), nil)}
	s.fetches++
	s.fetched += m.size
	s.activate(o)
	s.pull(o, m)
	s.kick()
}

// noticeDeadlock fails the waiting receives if, for half of PeerTimeout, the peer has been held
// up by messages that none of them takes and that there is no room to store.
func (s *Session) noticeDeadlock(elapsed time.Duration) {
	waiting := !s.waiting[wire.Untagged].empty() || !s.waiting[wire.Tagged].empty()
	heldUp := (s.wanted > s.granted || len(s.offered) > 0) && !s.pulling()
	if !waiting || !heldUp || s.freed != s.freedThen {
		s.stuckFor, s.freedThen = 0, s.freed
		return
	}
	if s.stuckFor += elapsed; s.stuckFor < s.config.PeerTimeout/2 {
		return
	}
	s.stuckFor = 0
	which := "untagged messages or stream bytes"
	if m := s.inbox.classes[wire.Tagged].first(); m != nil {
		which = fmt.Sprintf("messages, such as one of %d bytes with tag %#x,", m.size, m.tag)
	}
	err := fmt.Errorf("%w: earlier %s exceed the %d bytes kept for them; receive those first, or raise Config.EarlyBytes",
		ErrUnmatched, which, s.config.EarlyBytes)
	s.stopAll(err, func(o *op) bool { return o.receiving && o.class != wire.Stream && o.inQueue.linked() })
}
