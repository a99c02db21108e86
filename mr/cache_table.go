package mr

import "math/bits"

// startTable maps start addresses to entries, by linear probing. A slot is only a
// pointer, since a hit reads the entry anyway, and the memory that hits touch decides
// their cost once the entries outgrow the processor's cache.
type startTable struct {
	slots []*Entry // a power of two, at most half full
	count int
}

func (t *startTable) home(start uintptr) int {
	const golden = 0x9e3779b97f4a7c15
	high, low := bits.Mul64(uint64(start), golden)
	slot, _ := bits.Mul64((high^low)*golden, uint64(len(t.slots)))
	return int(slot)
}

func (t *startTable) after(i int) int { return (i + 1) & (len(t.slots) - 1) }

// probe returns the slot that holds start, or the empty one where it belongs.
func (t *startTable) probe(start uintptr) int {
	i := t.home(start)
	for t.slots[i] != nil && t.slots[i].bounds.Start != start {
		i = t.after(i)
	}
	return i
}

func (t *startTable) get(start uintptr) *Entry {
	if t.count == 0 {
		return nil
	}
	return t.slots[t.probe(start)]
}

func (t *startTable) put(e *Entry) {
	if t.count++; 2*t.count > len(t.slots) {
		old := t.slots
		t.slots = make([]*Entry, max(2*len(old), 16))
		for _, moved := range old {
			if moved != nil {
				t.slots[t.probe(moved.bounds.Start)] = moved
			}
		}
	}
	t.slots[t.probe(e.bounds.Start)] = e
}

// delete moves later slots back into the gap, so that no probe stops short of them.
func (t *startTable) delete(start uintptr) {
	gap, mask := t.probe(start), len(t.slots)-1
	for i := t.after(gap); t.slots[i] != nil; i = t.after(i) {
		if (i-t.home(t.slots[i].bounds.Start))&mask >= (i-gap)&mask {
			t.slots[gap], gap = t.slots[i], i
		}
	}
	t.slots[gap] = nil
	t.count--
}
