//go:build linux

package conformance

import (
	"cmp"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/mr"
	"github.com/weft/weft/test/internal/harness"
)

func TestAllocations(t *testing.T)     { harness.OnHost(t, operationsAllocateNothing) }
func TestRDMAAllocations(t *testing.T) { harness.OnCards(t, operationsAllocateNothing) }

var mallocs = harness.NewFunc(func(*Side, None) uint64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.Mallocs
})

// askingAllowance covers what mallocs itself allocates. One for each of 200 operations exceeds it.
const askingAllowance uint64 = 200

// countAllocations runs in a peer, since other tests allocate in this process.
var countAllocations = harness.NewStep(func(s *Side) {
	const largest = 2*mib + 1
	target := s.Spawn(harness.Process{})
	target.Open(Config{})
	s.Open(Config{})
	conn, whole := s.Dial(target.Listen()), target.Alloc(largest, harness.Everything, 1)
	target.ServeEchoes(largest)
	plain, registered := make([]byte, largest), s.Alloc(largest, mr.Local).Bytes()
	batch := conn.NewBatch()
	var failure error
	note := func(_ uint64, err error) { failure = cmp.Or(failure, err) }
	measure := func(name string, size int, op func()) {
		runs := harness.Scale(200, 20)
		if size > 64*kib {
			runs = harness.Scale(40, 5)
		}
		here, there := 1.0, uint64(0)
		for try := 0; try < 5 && (here > 0 || there >= askingAllowance); try++ { // queues and caches first grow to their working size
			before := mallocs.On(target, None{})
			here = testing.AllocsPerRun(runs, op)
			there = mallocs.On(target, None{}) - before
		}
		assert.Zero(s, here, "%s of %d bytes", name, size)
		assert.Less(s, there, askingAllowance, "%s of %d bytes, at the target", name, size)
		require.NoError(s, failure)
	}

	for _, size := range []int{64, 16 * kib, 300 * kib, largest} {
		for _, buf := range [][]byte{plain[:size], registered[:size]} {
			measure("Put", size, func() { note(0, conn.Put(s.Ctx, whole, buf)) })
			measure("Get", size, func() { note(0, conn.Get(s.Ctx, buf, whole)) })
		}
		measure("Send and Recv", size, func() {
			note(0, conn.Send(s.Ctx, plain[:size]))
			_, err := conn.Recv(s.Ctx, plain)
			note(0, err)
		})
	}
	sender := conn.NewSender()
	measure("a Sender's messages and RecvAppend", 64, func() {
		for range 4 {
			note(0, sender.Send(s.Ctx, plain[:64]))
		}
		note(0, sender.Flush(s.Ctx))
		for range 4 {
			_, err := conn.RecvAppend(s.Ctx, plain[:0])
			note(0, err)
		}
	})
	measure("FetchAdd", 8, func() { note(conn.FetchAdd(s.Ctx, whole, 1)) })
	measure("CompareSwap", 8, func() { note(conn.CompareSwap(s.Ctx, whole, 1, 2)) })
	measure("a batch, built each time,", 16*kib, func() {
		batch.Reset()
		for i := range 8 {
			batch.Put(whole.Slice(4*i*kib, kib), plain[i*kib:][:kib])
			batch.Get(registered[i*kib:][:kib], whole.Slice((4*i+2)*kib, kib))
		}
		note(0, batch.Start())
		note(0, batch.Wait(s.Ctx))
	})
})

func operationsAllocateNothing(t *Test) {
	if harness.Instrumented {
		t.T.Skip("instrumentation allocates")
	}
	if t.Variant.TLS {
		t.T.Skip("crypto/tls allocates whenever it reads")
	}
	countAllocations.On(t.Spawn(harness.Process{Fresh: true}), None{})
}
