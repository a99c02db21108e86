package rail

import "math/bits"

// A set of rails has a bit for each index.
type set uint32

// first returns the lowest index in s, which is not empty.
func (s set) first() int { return bits.TrailingZeros32(uint32(s)) }

// rest is s without its first.
func (s set) rest() set { return s & (s - 1) }

// after returns the index in s that follows i, going round. s is not empty.
func (s set) after(i int) int {
	if later := s &^ (2<<(i&(maxRails-1)) - 1); later != 0 {
		return later.first()
	}
	return s.first()
}

func (s set) size() int { return bits.OnesCount32(uint32(s)) }
