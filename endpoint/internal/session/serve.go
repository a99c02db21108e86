package session

import (
	"encoding/binary"
	"fmt"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/endpoint/internal/stage"
	"github.com/weft/weft/endpoint/internal/wire"
	"github.com/weft/weft/internal/registry"
	"github.com/weft/weft/mr"
)

// target serves the peer's one-sided operations. It trusts nothing that the peer says.
type target struct {
	grants    map[registry.ID]*grant
	lastGrant *grant

	putsSeen, putsVisible, putsAcknowledged uint64
	unacknowledged                          int // bytes of the puts seen since the last acknowledgement
}

// A grant is a region on loan to this session, from the peer's first use until the region
// is closed. That way each operation on it needs no lock but the session's.
type grant struct {
	id       registry.ID
	whole    driver.Buffer
	access   mr.Access
	uses     int  // payloads on their way in or out
	leased   bool // the peer has the device's keys
	recalled bool
}

// A refusal is the target's verdict on an operation.
type refusal uint8

const (
	granted refusal = iota
	noRegion
	outOfRange
	noRight
	misaligned
)

func (r refusal) err() error {
	why := "the peer refused"
	switch r {
	case noRegion:
		why = "the peer has closed the region"
	case outOfRange:
		why = "the range is outside the peer's region"
	case noRight:
		why = "the peer's region does not grant that right"
	case misaligned:
		why = "the word is not aligned to 8 bytes"
	}
	return fmt.Errorf("%w: %s", mr.ErrAccess, why)
}

// maxAnswers is more than an honest peer can ask for at once.
const maxAnswers = 32 * maxSegments

func inside(offset, size uint64, whole int) bool {
	return offset <= uint64(whole) && size <= uint64(whole)-offset
}

func (s *Session) grantOf(id registry.ID) *grant {
	g := s.lastGrant
	if g == nil || g.id != id {
		if g = s.grants[id]; g == nil {
			region := s.config.Table.Borrow(id, (*borrower)(s))
			if region == nil {
				return nil
			}
			if s.grants == nil {
				s.grants = map[registry.ID]*grant{}
			}
			g = &grant{id: id, whole: driver.Whole(region), access: region.Access()}
			s.grants[id] = g
		}
		s.lastGrant = g
	}
	if g.recalled {
		return nil
	}
	return g
}

// reach returns the memory that an operation names, if the peer may use it so.
func (s *Session) reach(region, offset, size uint64, right mr.Access) (*grant, driver.Buffer, refusal) {
	switch g := s.grantOf(registry.ID(region)); {
	case g == nil:
		return nil, driver.Buffer{}, noRegion
	case !g.access.Allows(right):
		return nil, driver.Buffer{}, noRight
	case !inside(offset, size, g.whole.Len()):
		return nil, driver.Buffer{}, outOfRange
	default:
		return g, g.whole.Slice(int(offset), int(size)), granted
	}
}

func (s *Session) unuse(g *grant) {
	if g != nil {
		g.uses--
		s.retire(g)
	}
}

// retire returns a recalled region once nothing uses it.
func (s *Session) retire(g *grant) {
	if g.recalled && g.uses == 0 && !g.leased {
		delete(s.grants, g.id)
		s.lastGrant = nil
		g.whole.Region.Return((*borrower)(s))
	}
}

func (s *Session) returnGrants() {
	for _, g := range s.grants {
		g.whole.Region.Return((*borrower)(s))
	}
	s.grants, s.lastGrant = nil, nil
}

// borrower is a session as its regions see it.
type borrower Session

var errEvicted = fmt.Errorf("%w: it was stalled in a transfer on a region that was being closed, so the connection was ended", ErrPeerLost)

func (b *borrower) Recall(id registry.ID) {
	s := (*Session)(b)
	s.mu.Lock()
	defer s.mu.Unlock()
	g := s.grants[id]
	if g == nil {
		return
	}
	g.recalled = true
	if g.leased {
		s.record(wire.Revoke, wire.Args{uint64(id)})
	}
	if s.retire(g); g.leased || g.uses > 0 {
		s.kick()
	}
}

func (b *borrower) Evict() {
	s := (*Session)(b)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.end(errEvicted)
}

func (s *Session) onPut(r *wire.Record) {
	g, dst, verdict := s.reach(r.Args[0], r.Args[1], uint64(r.Size), mr.RemoteWrite)
	room, ok := s.roomFor(r, dst)
	if !ok {
		return
	}
	if verdict == granted {
		g.uses++
	} else {
		s.record(wire.PutRefused, wire.Args{s.putsSeen, uint64(verdict)})
	}
	s.putsSeen++
	s.unacknowledged += r.Size
	s.land(r, room, landing{kind: wire.Put, size: r.Size, staged: dst.OnGPU(), grant: g})
}

// acknowledgePuts waits for a put that is landing, since each answer costs the sender too, but never so
// long that a sender that is yielding runs dry.
func (s *Session) acknowledgePuts() {
	if s.putsAcknowledged != s.putsVisible && (s.tail.kind != wire.Put || s.unacknowledged >= 2*yieldingSegment) {
		s.putsAcknowledged, s.unacknowledged = s.putsVisible, 0
		s.record(wire.PutsDone, wire.Args{s.putsVisible})
	}
}

func (s *Session) checkAnswerable(size uint64) error {
	if size > driver.MaxPiece || s.cut(int(size)) != int(size) || s.outgoing.Len() >= maxAnswers {
		return violation("it asked for %d bytes at once, with %d answers queued", size, s.outgoing.Len())
	}
	return nil
}

func (s *Session) onGet(region, offset, size uint64) error {
	if err := s.checkAnswerable(size); err != nil {
		return err
	}
	s.work++
	g, src, verdict := s.reach(region, offset, size, mr.RemoteRead)
	if verdict != granted {
		s.enqueue(segment{kind: wire.Refused, refusal: verdict})
		return nil
	}
	g.uses++
	s.enqueue(segment{kind: wire.Data, grant: g, local: src})
	return nil
}

// onAtomic runs on this CPU whatever the path, which is what makes it atomic among all peers.
func (s *Session) onAtomic(r *wire.Record) (err error) {
	s.work++
	_, word, verdict := s.reach(r.Args[0], r.Args[1], wordSize, mr.RemoteAtomic)
	if verdict == granted && word.Addr()%wordSize != 0 {
		verdict = misaligned
	}
	var old uint64
	switch {
	case verdict != granted:
	case word.OnGPU():
		old, err = applyOnGPU(r, word)
	default:
		old = apply(r, (*uint64)(unsafe.Pointer(unsafe.SliceData(word.Bytes()))))
	}
	s.record(wire.Word, wire.Args{uint64(verdict), old})
	return err
}

func apply(r *wire.Record, word *uint64) (old uint64) {
	if r.Kind == wire.FetchAdd {
		return atomic.AddUint64(word, r.Args[2]) - r.Args[2]
	}
	for {
		if old = atomic.LoadUint64(word); old != r.Args[2] || atomic.CompareAndSwapUint64(word, old, r.Args[3]) {
			return old
		}
	}
}

// gpuAtomics makes a read and a write of GPU memory one step for all peers. Kernels do not take it.
var gpuAtomics sync.Mutex

func applyOnGPU(r *wire.Record, word driver.Buffer) (uint64, error) {
	gpuAtomics.Lock()
	defer gpuAtomics.Unlock()
	var raw [wordSize]byte
	if err := stage.Read(raw[:], word); err != nil {
		return 0, err
	}
	value := binary.NativeEndian.Uint64(raw[:])
	old := apply(r, &value)
	if value == old {
		return old, nil
	}
	binary.NativeEndian.PutUint64(raw[:], value)
	return old, stage.Write(word, raw[:])
}
