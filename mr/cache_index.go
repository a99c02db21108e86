package mr

import (
	"slices"

	"github.com/weft/weft/memmon"
)

// maxBlock bounds what an insertion has to move.
const maxBlock = 256

// entryIndex finds entries by address. Entries may overlap, but none covers another,
// so their order by start is also their order by end, and only the last one that
// starts at or before a range can cover it.
type entryIndex struct {
	byStart startTable   // the usual hit: the same slice again
	firsts  []uintptr    // the first start of each block
	blocks  []indexBlock // in order, none empty
}

type indexBlock struct {
	starts  []uintptr
	entries []*Entry
}

func covers(outer, inner memmon.Range) bool {
	return outer.Start <= inner.Start && inner.End <= outer.End
}

// floor returns the position of the last key that is at most addr, or 0 if there is
// none. It has no branch to mispredict, and each step's three loads overlap.
func floor(keys []uintptr, addr uintptr) int {
	// upTo is 1 if key i is at most addr; user addresses leave the top bit clear.
	upTo := func(i int) int { return int((uint64(keys[i]) - uint64(addr) - 1) >> 63) }
	at, n := 0, len(keys) // the answer is among the n keys from at
	for n >= 4 {
		quarter := n / 4
		at += quarter * (upTo(at+quarter) + upTo(at+2*quarter) + upTo(at+3*quarter))
		n -= 3 * quarter
	}
	for ; n > 1; n-- {
		at += upTo(at + 1)
	}
	return at
}

// covering returns an entry that covers r, or nil.
func (x *entryIndex) covering(r memmon.Range) *Entry {
	e := x.byStart.get(r.Start)
	if e == nil && len(x.blocks) > 0 {
		block := &x.blocks[floor(x.firsts, r.Start)]
		e = block.entries[floor(block.starts, r.Start)]
	}
	if e != nil && covers(e.bounds, r) {
		return e
	}
	return nil
}

// overlapping returns the entries that share an address with r, last first.
func (x *entryIndex) overlapping(r memmon.Range) (found []*Entry) {
	if len(x.blocks) == 0 {
		return nil
	}
	last := uintptr(min(uint64(r.End), 1<<63) - 1)
	for b := floor(x.firsts, last); b >= 0; b-- {
		block := &x.blocks[b]
		for i := floor(block.starts, last); i >= 0; i-- {
			e := block.entries[i]
			if !e.bounds.Overlaps(r) {
				return found
			}
			found = append(found, e)
		}
	}
	return found
}

// insert adds e, which neither covers an entry nor is covered by one.
func (x *entryIndex) insert(e *Entry) {
	start := e.bounds.Start
	if len(x.blocks) == 0 {
		*x = entryIndex{firsts: []uintptr{start}, blocks: []indexBlock{{}}}
	}
	x.byStart.put(e)
	b := floor(x.firsts, start)
	block := &x.blocks[b]
	i, _ := slices.BinarySearch(block.starts, start)
	block.starts = slices.Insert(block.starts, i, start)
	block.entries = slices.Insert(block.entries, i, e)
	x.firsts[b] = block.starts[0]
	if len(block.starts) > maxBlock {
		const half = maxBlock / 2
		upper := indexBlock{slices.Clone(block.starts[half:]), slices.Clone(block.entries[half:])}
		*block = indexBlock{slices.Clone(block.starts[:half]), slices.Clone(block.entries[:half])}
		x.blocks = slices.Insert(x.blocks, b+1, upper)
		x.firsts = slices.Insert(x.firsts, b+1, upper.starts[0])
	}
}

func (x *entryIndex) remove(e *Entry) {
	start := e.bounds.Start
	x.byStart.delete(start)
	b := floor(x.firsts, start)
	block := &x.blocks[b]
	i := floor(block.starts, start)
	block.starts = slices.Delete(block.starts, i, i+1)
	block.entries = slices.Delete(block.entries, i, i+1)
	if len(block.starts) > 0 {
		x.firsts[b] = block.starts[0]
		return
	}
	x.blocks = slices.Delete(x.blocks, b, b+1)
	x.firsts = slices.Delete(x.firsts, b, b+1)
}
