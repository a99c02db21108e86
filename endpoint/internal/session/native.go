package session

import (
	"maps"
	"math"

	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/endpoint/internal/wire"
	"github.com/weft/weft/internal/registry"
	"github.com/weft/weft/mr"
)

// native hands puts and gets to a link that can do them without the peer's CPU.
//
// A handle holds no device key. The first use of a region leases its keys from the owner,
// who takes them back before it closes the region. So a card never sees a stale key, which
// would break the connection or, if the key had been used again, reach the wrong memory.
type native struct {
	oneSided  driver.OneSided // nil if the link is not
	leases    map[uint64]*lease
	lastLease *lease
	unleased  list[op] // ops whose next piece waits for keys

	transfers []driver.Transfer // not yet taken by the link
	flights   []flight          // by transfer id
	freeIDs   []uint32
	results   []driver.Result
}

type lease struct {
	region          uint64
	keys            driver.RemoteKeys // nil if the owner's CPU must serve the region
	size            int
	access          mr.Access
	flights         int
	asking, revoked bool
}

type flight struct {
	segment
	lease *lease
}

// worthRegistering is the least plain slice that is registered rather than copied.
const worthRegistering = 64 << 10

func (s *Session) suitsCard(p *piece) bool {
	size, native := p.local.Len(), s.oneSided.Native()
	return (p.kind == wire.Put && native&driver.Put != 0 || p.kind == wire.Get && native&driver.Get != 0) &&
		size > 0 && (p.local.Region != nil || size >= worthRegistering)
}

// covers reports whether the card may do p. What it would refuse is left to the owner's CPU,
// whose refusal does not break the connection.
func (l *lease) covers(p *piece) bool {
	return l.keys != nil && !l.revoked && inside(p.offset, uint64(p.local.Len()), l.size) && l.access.Allows(rightFor(p.kind))
}

func (s *Session) leaseOf(region uint64) *lease {
	if s.lastLease != nil && s.lastLease.region == region {
		return s.lastLease
	}
	l := s.leases[region]
	if l == nil {
		if s.leases == nil {
			s.leases = map[uint64]*lease{}
		}
		l = &lease{region: region, asking: true}
		s.leases[region] = l
		s.record(wire.Lease, wire.Args{region})
	}
	s.lastLease = l
	return l
}

func (s *Session) onLease(region uint64) {
	s.work++
	var exposed []byte
	args := wire.Args{region}
	if g := s.grantOf(registry.ID(region)); g != nil && s.oneSided != nil {
		var err error
		if exposed, err = s.oneSided.Expose(g.whole.Region); err == nil {
			g.leased, args = true, wire.Args{region, uint64(g.whole.Len()), uint64(g.access)}
		} else {
			exposed = nil
		}
	}
	s.outbox = wire.Append(s.outbox, wire.Keys, &args, exposed)
}

func (s *Session) onKeys(region, size uint64, access mr.Access, exposed []byte) (err error) {
	l := s.leases[region]
	if l == nil || !l.asking {
		return violation("keys that were not asked for")
	}
	if l.asking, l.size, l.access = false, int(min(size, math.MaxInt)), access; len(exposed) > 0 {
		if l.keys, err = s.oneSided.Import(exposed); err != nil {
			return violation("%w", err)
		}
	}
	for o := range s.unleased.each {
		o.inLane.unlink()
		o.lane.ops.pushBack(&o.inLane, o)
	}
	return nil
}

func (s *Session) onRevoke(region uint64) {
	s.work++
	if l := s.leases[region]; l != nil && l.keys != nil {
		l.revoked = true
		s.endLease(l)
	}
}

func (s *Session) endLease(l *lease) {
	if l.revoked && l.flights == 0 {
		delete(s.leases, l.region)
		s.lastLease = nil
		s.record(wire.Revoked, wire.Args{l.region})
	}
}

func (s *Session) onRevoked(region uint64) {
	if g := s.grants[registry.ID(region)]; g != nil && g.recalled {
		g.leased = false
		s.retire(g)
	}
}

// pruneLeases forgets the regions that had no keys, since their owner will not say when they close.
func (s *Session) pruneLeases() {
	maps.DeleteFunc(s.leases, func(_ uint64, l *lease) bool { return !l.asking && l.keys == nil })
	s.lastLease = nil
}

func (s *Session) queueTransfer(seg *segment, l *lease) {
	id := uint32(len(s.flights))
	if last := len(s.freeIDs) - 1; last >= 0 {
		id, s.freeIDs = s.freeIDs[last], s.freeIDs[:last]
	} else {
		s.flights = append(s.flights, flight{})
	}
	f := &s.flights[id]
	f.segment, f.lease = *seg, l
	l.flights++
	s.transfers = append(s.transfers, driver.Transfer{Local: seg.local, Keys: l.keys, Offset: seg.offset, ID: id, Put: seg.kind == wire.Put})
}

func (s *Session) postTransfers() {
	left := copy(s.transfers, s.transfers[s.oneSided.Transfer(s.transfers):])
	clear(s.transfers[left:])
	s.transfers, s.armed = s.transfers[:left], false
}

func (s *Session) finishTransfers() {
	if len(s.flights) == len(s.freeIDs) {
		return
	}
	s.results = s.oneSided.Finished(s.results[:0])
	for _, result := range s.results {
		f := &s.flights[result.ID]
		if result.Declined {
			s.redo(&f.segment)
		} else {
			s.countTransfer(&f.segment)
		}
		s.segmentEnded(&f.segment, f.local.Len())
		f.lease.flights--
		s.endLease(f.lease)
		f.op, f.local, f.lease = nil, driver.Buffer{}, nil
		s.freeIDs = append(s.freeIDs, result.ID)
	}
}

func (s *Session) countTransfer(seg *segment) {
	size := uint64(seg.local.Len())
	if seg.kind == wire.Put {
		s.bytesOut += size
	} else {
		s.bytesIn += size
	}
	if seg.local.OnGPU() {
		s.stats.GPUDirect += size
	}
}

// redo has the peer's CPU serve a segment that the card declined.
func (s *Session) redo(whole *segment) {
	if cause := whole.op.stopCause; cause != nil {
		whole.op.abandon(cause)
		return
	}
	s.stats.Declined++
	for done := 0; done < whole.local.Len(); {
		part := *whole
		part.local = whole.local.Slice(done, s.cut(whole.local.Len()-done))
		part.offset += uint64(done)
		done += part.local.Len()
		s.segmentBegun(&part)
		s.request(&part)
	}
}
