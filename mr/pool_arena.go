package mr

import (
	"math/bits"
	"slices"

	"github.com/weft/weft/internal/opaque"
)

// Sizes fall into classes, eight for each doubling above 4 KiB.
const (
	granule   = 256
	classBits = 3
	maxStep   = 4096 // larger sizes round to this, so that a budget is not lost to rounding
	maxBudget = 1 << 50
	classes   = (50 - 8) << classBits
)

func classShift(granules int) int { return max(bits.Len(uint(granules))-classBits-1, 0) }

func classOf(size int) int {
	granules := size / granule
	shift := classShift(granules)
	return shift<<classBits + granules>>shift
}

func roundToClass(size int) int {
	step := min(granule<<classShift(size/granule), maxStep)
	return (size + step - 1) &^ (step - 1)
}

// An arena divides regions into blocks, and keeps its books outside their memory.
//
// A returned block is parked whole in its class, where the next request of that size
// finds it. Only when a request finds no room are parked blocks merged with their
// neighbours. Merged blocks are free, and are split as needed.
type arena struct {
	chunks   []*chunk
	blocks   []*block // every record
	reserved int
	parked   [classes]*block // stacks, linked by next
	free     [classes]*block // linked by next and previous
	spare    *block          // records to reuse, linked by next
	nParked  int
}

// A chunk is one region.
type chunk struct {
	region   *Region
	size     int
	lent     int    // bytes, with those recalled
	recalled int    // bytes that were put back, and that a peer may still reach
	used     int    // the end of the highest block that has been lent
	first    *block // merging keeps the lower record, so this never changes
}

// A loanID is a block's place in blocks, from 1 on so that no loan is zero, and above it the
// number of times that it was returned.
type loanID uint64

const nextLoan loanID = 1 << 32

type block struct {
	chunk          *chunk
	offset, size   int
	length         int // as asked for, while on loan
	loan           loanID
	part           opaque.Part // nil until this loan's handle is taken
	next, previous *block
	lower, higher  *block // neighbours in the region
	isFree         bool
}

// take returns a block of exactly size bytes, or nil.
func (a *arena) take(size int) *block {
	class := classOf(size)
	b := a.parked[class]
	if b != nil && b.size == size {
		a.parked[class] = b.next
		a.nParked--
	} else if b = a.carve(size); b == nil {
		a.mergeParked()
		if b = a.carve(size); b == nil {
			return nil
		}
	}
	b.chunk.lent += size
	return b
}

// onLoan returns the block of a loan that is out, or nil.
func (a *arena) onLoan(loan loanID, region *Region) *block {
	index := loan%nextLoan - 1
	if index >= loanID(len(a.blocks)) {
		return nil
	}
	b := a.blocks[index]
	if b.loan != loan || b.chunk == nil || b.chunk.region != region {
		return nil
	}
	return b
}

// give takes back a block whose loan has ended.
func (a *arena) give(b *block) {
	class := classOf(b.size)
	b.chunk.lent -= b.size
	b.next, a.parked[class] = a.parked[class], b
	a.nParked++
}

// carve cuts size bytes from a free block of the smallest class that has one.
func (a *arena) carve(size int) *block {
	for _, b := range a.free[classOf(size):] {
		for ; b != nil; b = b.next {
			if b.size >= size {
				a.unlink(b)
				a.split(b, size)
				return b
			}
		}
	}
	return nil
}

func (a *arena) split(b *block, size int) {
	if b.size == size {
		return
	}
	rest := a.newBlock(b.chunk, b.offset+size, b.size-size)
	rest.lower, rest.higher = b, b.higher
	if b.higher != nil {
		b.higher.lower = rest
	}
	b.higher, b.size = rest, size
	a.link(rest)
}

func (a *arena) mergeParked() {
	for class := 0; a.nParked > 0; class++ {
		for b := a.parked[class]; b != nil; b = a.parked[class] {
			a.parked[class] = b.next
			a.nParked--
			if b.higher != nil && b.higher.isFree {
				a.unlink(b.higher)
				a.absorbHigher(b)
			}
			if b.lower != nil && b.lower.isFree {
				b = b.lower
				a.unlink(b)
				a.absorbHigher(b)
			}
			a.link(b)
		}
	}
}

func (a *arena) absorbHigher(b *block) {
	gone := b.higher
	b.size += gone.size
	if b.higher = gone.higher; b.higher != nil {
		b.higher.lower = b
	}
	a.recycle(gone)
}

func (a *arena) recycle(b *block) {
	b.chunk, b.lower, b.higher = nil, nil, nil
	b.next, a.spare = a.spare, b
}

// newBlock keeps a reused record's count of loans, so that old buffers stay invalid.
func (a *arena) newBlock(c *chunk, offset, size int) *block {
	b := a.spare
	if b == nil {
		b = &block{loan: loanID(len(a.blocks) + 1)}
		a.blocks = append(a.blocks, b)
	}
	a.spare = b.next
	b.chunk, b.offset, b.size = c, offset, size
	return b
}

func (a *arena) link(b *block) {
	head := &a.free[classOf(b.size)]
	b.isFree, b.previous, b.next = true, nil, *head
	if b.next != nil {
		b.next.previous = b
	}
	*head = b
}

func (a *arena) unlink(b *block) {
	if b.previous != nil {
		b.previous.next = b.next
	} else {
		a.free[classOf(b.size)] = b.next
	}
	if b.next != nil {
		b.next.previous = b.previous
	}
	b.isFree = false
}

func (a *arena) add(region *Region, size int) {
	c := &chunk{region: region, size: size}
	c.first = a.newBlock(c, 0, size)
	a.link(c.first)
	a.chunks = append(a.chunks, c)
	a.reserved += size
}

// reservedByBusy returns the size of the regions that have a buffer on loan.
func (a *arena) reservedByBusy() (size int) {
	for _, c := range a.chunks {
		if c.lent > 0 {
			size += c.size
		}
	}
	return size
}

// removeIdle gives up regions with nothing on loan until at most target bytes are reserved.
func (a *arena) removeIdle(target int) (removed []*Region) {
	a.mergeParked()
	a.chunks = slices.DeleteFunc(a.chunks, func(c *chunk) bool {
		if c.lent > 0 || a.reserved <= target {
			return false
		}
		a.unlink(c.first)
		a.recycle(c.first)
		a.reserved -= c.size
		removed = append(removed, c.region)
		return true
	})
	return removed
}
