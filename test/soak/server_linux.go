package main

import (
	"os"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/test/internal/harness"
)

var peerTimeout = harness.Impatient.PeerTimeout

const maxMessage = 3 << 20

// A fragile region is a file, which is cut to its sound part now and then. That always holds Seed(1).
const soundPart, fragileSize = 64 << 10, 1 << 20

var (
	endpoints []*endpoint.Endpoint
	files     []*os.File
)

// serve has the latest endpoint echo messages, and offer a fragile region.
var serve = harness.NewFunc(func(s *harness.Side, _ harness.None) harness.Target {
	file, memory := s.MapFile(harness.ShmFolder, fragileSize)
	endpoints, files = append(endpoints, s.Endpoint), append(files, file)
	addr := s.Listen()
	go harness.ServeEchoes(s.Ctx, s.Listener, maxMessage)
	return harness.Target{Addr: addr, Whole: s.Register(harness.Seed(1).Fill(memory), harness.Everything).Remote()}
})

var cutFiles = harness.NewProc(func(s *harness.Side, times int) {
	for range times {
		for _, size := range []int64{soundPart, fragileSize} {
			for _, file := range files {
				require.NoError(s, file.Truncate(size))
			}
			time.Sleep(10 * time.Millisecond)
		}
	}
})

var lostPeers = harness.NewFunc(func(*harness.Side, harness.None) (lost uint64) {
	for _, e := range endpoints {
		for _, stats := range e.Stats().Transports {
			lost += stats.Lost
		}
	}
	return lost
})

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
