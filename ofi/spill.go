package ofi

import (
	"fmt"
	"math"

	"github.com/weft/weft/internal/lazy"
)

// Neither shm nor rxm survives a message that is longer than its receive: depending on the
// size and on which came first, they spin, crash or never complete. So they never see one.
// Each receive ends in the spill area, which all share and nobody reads, and a message that
// has reached into it completes with ErrTruncated.
var spillArea = lazy.Value(func() (area []byte, err error) {
	for size := maxSpill; size >= minSpill; size /= 2 {
		if area, err = reserve(size); err == nil {
			return area, nil
		}
	}
	return nil, fmt.Errorf("reserve address space for the ends of truncated messages: %w", err)
})

// The area is address space without memory. It is smaller than maxSpill only where that is
// limited, and bounds the size of a message.
const (
	maxSpill = min(64<<30, math.MaxInt/4)
	minSpill = 64 << 20
)

// spills reports whether receives end in the spill area. Under MRLocal they cannot, since
// registering it would fill it.
func (i *Info) spills() bool { return (i.isShm() || i.isRxm()) && !i.MRMode.Has(MRLocal) }

// discardSpill gives back the memory that n spilt bytes took.
func discardSpill(n int) {
	const kept = 64 << 10 // not worth a system call
	if n > kept {
		area, _ := spillArea() // without one there is nothing to give back
		discard(area[:min(n, len(area))])
	}
}
