package main

import (
	"math/rand/v2"

	"github.com/weft/weft/mr"
)

// A journal is a region of the server's: a count, and a ring of records. Its writer puts a
// record, and advances the count only once that has been acknowledged. So whatever becomes
// of the writer, the records up to the count must be there.
type journal struct{ Whole mr.Remote }

const (
	countSize   = 8
	ringRecords = 8
	maxRecord   = 1<<20 + 4096
)

func offsetOf(number uint64) int { return countSize + int(number%ringRecords)*maxRecord }

// sizeOf is spread evenly over the powers of two up to limit.
func sizeOf(number uint64, limit int) int {
	random := rand.New(rand.NewPCG(number, uint64(limit)))
	return 1 + random.IntN(max(limit>>random.IntN(16), 1))
}

func (j journal) record(number uint64) mr.Remote {
	return j.Whole.Slice(offsetOf(number), sizeOf(number, maxRecord))
}

// intact returns the oldest record that the one after count cannot have overwritten.
func intact(count uint64) uint64 { return max(count+2, ringRecords+1) - ringRecords }
