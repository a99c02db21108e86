package session

import "github.com/weft/weft/endpoint/internal/wire"

// credit bounds the messages that a receiver stores. All its figures count the cost of
// every message since the connection began.
type credit struct {
	// As a sender.
	spent     uint64
	limit     uint64
	confirmed uint64 // known to have arrived
	asked     uint64 // the limit last asked for

	// As a receiver.
	received  uint64
	freed     uint64
	granted   uint64
	wanted    uint64 // the limit that the peer last asked for
	announced uint64 // received, as last told to the peer
}

const (
	// creditWindow holds two of the largest eager messages, or 64 KiB of the smallest and creditLag.
	creditWindow = 4 << 20
	// creditStep is worth a record in front of a message, and creditLag a frame of its own.
	creditStep = creditWindow / 8
	creditLag  = 7 * creditStep / 4
	// messageCost stands for what storing a message takes beside its bytes.
	messageCost = 48
)

func cost(size int) uint64 { return uint64(size) + messageCost }

// affords reports whether a message of size bytes may be sent now, and asks for credit if not.
func (s *Session) affords(size int) bool {
	need := s.spent + cost(size)
	if need > s.limit && s.asked <= s.limit {
		s.asked = need
		s.stats.CreditStalls++
		s.record(wire.Stalled, wire.Args{need})
	}
	return need <= s.limit
}

// spend comes just before a message is written. Credit that rides with it must go in front, since
// a record behind a message makes its receiver expect more, and hold back the reply.
func (s *Session) spend(size int) {
	if s.spent += cost(size); !s.holding {
		s.grantFreed(creditStep)
	}
}

// stopAsking takes back a request for credit once no message waits for it, so that the peer
// sees no deadlock.
func (s *Session) stopAsking() {
	if s.asked > s.limit && s.sendQueue.empty() {
		s.asked = 0
		s.record(wire.Stalled, wire.Args{})
	}
}

// charge accounts for the start of a message.
func (s *Session) charge(size int) error {
	if s.received += cost(size); s.received > s.granted {
		return violation("it sent more than its credit")
	}
	if s.arrival.size > 0 || s.peerClosing {
		return violation("a message where none can be")
	}
	return nil
}

// refund accounts for a message that is no longer stored.
func (s *Session) refund(size int) {
	if s.freed += cost(size); s.freed+creditWindow >= s.granted+creditStep {
		s.grantFreed(creditLag)
	}
}

// grantFreed grants what has been freed, if that is at least least, or a step that a stalled peer is waiting for.
func (s *Session) grantFreed(least uint64) {
	if limit := s.freed + creditWindow; limit >= s.granted+creditStep && (limit >= s.granted+least || s.wanted > s.granted) {
		s.grant(limit)
	}
}

func (s *Session) grant(limit uint64) {
	s.granted, s.announced = max(s.granted, limit), s.received
	s.record(wire.Credit, wire.Args{s.granted, s.received})
}

// relieve keeps early messages from holding up one that a receiver is waiting for, by
// storing more of them, up to EarlyBytes.
func (s *Session) relieve() {
	if s.wanted <= s.granted && len(s.offered) == 0 || !s.anyWaiting() {
		return
	}
	most := s.freed + uint64(max(s.config.EarlyBytes-s.fetched, creditWindow))
	if s.wanted > s.granted && s.wanted <= most {
		s.grant(min(s.wanted+creditStep, most))
	}
	s.scheduleFetch()
}
