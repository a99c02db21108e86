package ofi

import (
	"runtime"

	"github.com/weft/weft/cgo/fi"
)

// A slot is the record of one outstanding operation. Its index picks the context that
// the provider is given, and hands back in the completion.
type slot struct {
	id       uint64
	size     int
	peer     Peer
	endpoint *Endpoint // nil if the slot is free, or its endpoint was closed
	kind     OpKind    // zero if the slot is free
	pinned   bool
	next     int32 // the next free slot
	pinner   runtime.Pinner
	regions  []*Region
}

// releaseBuffers gives the operation's memory back to its owner.
func (s *slot) releaseBuffers() {
	if s.pinned {
		s.pinner.Unpin()
		s.pinned = false
	}
	if len(s.regions) > 0 {
		for i, r := range s.regions {
			r.users.Add(-1)
			s.regions[i] = nil
		}
		s.regions = s.regions[:0]
	}
}

// truncate completes a receive whose message was too long.
func (s *slot) truncate(c *Completion) {
	if c.Err == nil {
		c.Err = ErrTruncated
		discardSpill(c.Len - s.size)
	}
	c.Len = s.size
}

// A slotTable holds the operations that will complete on one queue. It grows with their
// number, up to the queue's size, so that the queue cannot overrun.
//
// It belongs to the queue and not to an endpoint because tcp reports operations after
// their endpoint is closed. Those are orphans: they hold no memory, and keep their slot
// until they are reported or the queue is next found empty.
type slotTable struct {
	contexts fi.Contexts
	slots    []slot
	limit    int
	free     int32 // the first free slot; len(slots) if there is none
	orphans  int
}

func (t *slotTable) full() bool { return int(t.free) == t.limit }

// take returns the index of a free slot, unless the table is full.
func (t *slotTable) take() (int, bool) {
	if t.full() {
		return 0, false
	}
	i := int(t.free)
	if i == len(t.slots) {
		t.slots = append(t.slots, slot{next: t.free + 1})
	}
	t.free = t.slots[i].next
	return i, true
}

func (t *slotTable) put(i int) {
	s := &t.slots[i]
	s.releaseBuffers()
	s.endpoint, s.kind = nil, 0
	s.next, t.free = t.free, int32(i)
}

// find returns the index of the operation with that context, if there is one.
func (t *slotTable) find(context uint64) (int, bool) {
	i, ours := t.contexts.Index(context)
	return i, ours && i < len(t.slots) && t.slots[i].kind != 0
}

// complete turns a native completion into the caller's, and frees its slot. It reports
// whether there is anything to tell: net's RDM endpoints also report Silent successes.
func (t *slotTable) complete(native *fi.Completion, c *Completion) bool {
	c.ID, c.Kind, c.Err = 0, 0, nil // set in place, since a copy would wait for these very stores
	c.Len, c.Tag, c.Data, c.Source = int(native.Len), native.Tag, native.Data, Peer(native.Source)
	c.HasData, c.PeerWrite = native.Flags&fi.RemoteCQData != 0, native.Flags&fi.RemoteWrite != 0
	if native.Errno != 0 {
		c.Err = fi.ErrorOf(int(native.Errno))
	}
	i, found := t.find(native.Context)
	if !found {
		return c.Err != nil || c.PeerWrite
	}
	s := &t.slots[i]
	c.ID, c.Kind = s.id, s.kind
	if !s.kind.receives() {
		c.Len, c.Tag, c.HasData = s.size, 0, false
	} else if c.Len > s.size && !c.PeerWrite {
		s.truncate(c)
	}
	if s.endpoint == nil {
		t.orphans--
	}
	t.put(i)
	return true
}

// orphan releases the buffers of a closed endpoint's operations.
func (t *slotTable) orphan(closed *Endpoint) {
	for i := range t.slots {
		if s := &t.slots[i]; s.endpoint == closed {
			s.releaseBuffers()
			s.endpoint = nil
			t.orphans++
		}
	}
}

// cancelOrphans completes the orphans that the provider dropped without a word.
func (t *slotTable) cancelOrphans(out []Completion) (n int) {
	for i := 0; i < len(t.slots) && n < len(out); i++ {
		if s := &t.slots[i]; s.kind != 0 && s.endpoint == nil {
			out[n] = Completion{ID: s.id, Kind: s.kind, Err: ErrCanceled, Source: AnyPeer}
			n++
			t.orphans--
			t.put(i)
		}
	}
	return n
}
