package main

import (
	"sync/atomic"
	"unsafe"

	"github.com/weft/weft/test/internal/harness"
)

var peerTimeout = harness.Impatient.PeerTimeout

const maxMessage = 3 << 20

var newJournal = harness.NewFunc(func(s *harness.Side, _ harness.None) journal {
	region := s.Alloc(countSize+ringRecords*maxRecord, harness.Everything)
	harness.Seed(0).Fill(region.Bytes()[countSize:]) // resident from the start
	return journal{region.Remote()}
})

func countOf(s *harness.Side, j journal) uint64 {
	return atomic.LoadUint64((*uint64)(unsafe.Pointer(&s.Region(j.Whole).Bytes()[0])))
}

var committed = harness.NewFunc(countOf)

// audit reads a journal with the server's own processor.
var audit = harness.NewProc(func(s *harness.Side, j journal) {
	count := countOf(s, j)
	for number := intact(count); number <= count; number++ {
		harness.Seed(number).Check(s, s.Region(j.Whole).Bytes()[offsetOf(number):][:j.record(number).Len()])
	}
})
