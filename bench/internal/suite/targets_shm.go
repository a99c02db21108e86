package suite

import (
	"time"

	"github.com/weft/weft/bench/internal/job"
	"github.com/weft/weft/bench/internal/units"
	"github.com/weft/weft/ofi"
)

// plainSizes stand for all from 1 B to 256 MiB.
var plainSizes = []int{1, 64, 512, 4 * units.KiB, 23_000, 150_000, units.MiB, 16 * units.MiB, 256 * units.MiB}

func (l *targetList) addShm() {
	l.addShmMessages()
	l.addMappedRegions()
	l.addShmTransfers()
	l.addPlainSlices("ping-pong", job.Latency, job.Send)
	l.addPlainSlices("messages", job.Bandwidth, job.Send)
	for _, t := range transfers {
		l.addPlainSlices(t.name, job.Bandwidth, t.op)
	}
	l.addShmWaiting()
	l.addShmStreams()
	for _, way := range fleetWays {
		l.addShmFleet(way.op, way.name)
	}
}

func grpcOverTCP(e entry) entry {
	return with(e.on(job.GRPC), func(rival *entry) { rival.Transport, rival.Goroutines = job.GoTCP, e.Goroutines })
}

func (l *targetList) addShmMessages() {
	ping, loop := l.entry(job.Latency, job.Send, 64), l.entry(job.Bandwidth, job.Send, 64)
	calls := with(ping, func(e *entry) { e.Op, e.Goroutines = job.Tagged, 64 })
	l.add("64 B latency over the ring's", overhead, 100, ping, ping.in(inRing, 1))
	l.add("64 B latency, to C", longer, 1.5, ping, ping.in(inC, 1))
	l.add("64 B, a loop of Send, to UCX", faster, 0.7, loop, loop.in(inUCX, job.DefaultWindow))
	l.add("64 B, Sends in batches, to UCX", faster, 1, batched(loop), loop.in(inUCX, job.DefaultWindow))
	l.add("64 B, a loop of Send, to C", faster, 2, loop, windowedC(loop))
	l.add("64 B, Sends in batches, to C", faster, 8, batched(loop), windowedC(loop))
	l.add("64 B request and reply, 64 goroutines, to gRPC", faster, 50, calls, grpcOverTCP(calls))
	l.add("64 B round trip beside 16 MiB Puts, p99", tail, 500,
		with(ping, func(e *entry) { e.Bulk, e.Pause, e.Duration = 16*units.MiB, 100*time.Microsecond, 3*l.duration }), entry{})
	l.add("package ofi alone, 64 B latency over C's", overhead, 100, with(ping, func(e *entry) { e.API = job.OFI }), ping.in(inC, 1))
}

// addMappedRegions has one goroutine, as the ring does, and a plain slice at the caller's end.
func (l *targetList) addMappedRegions() {
	mapped := func(mode job.Mode, op job.Op, size int) entry {
		return with(l.entry(mode, op, size), func(e *entry) { e.PeerMemory, e.Goroutines = job.Registered, 1 })
	}
	for _, t := range transfers {
		pages := mapped(job.Bandwidth, t.op, 4*units.KiB)
		l.add("Alloc region, scattered 4 KiB "+t.name+"s in batches, to the ring's copy", faster, 0.85, batched(pages), pages.in(inRing, 1))
		large := target{what: "Alloc region, " + t.name + " from 16 KiB up, to the ring's copy", gauge: faster, limit: 0.9}
		for _, size := range []int{16 * units.KiB, 128 * units.KiB, units.MiB, 16 * units.MiB} {
			e := mapped(job.Bandwidth, t.op, size)
			large.pairs = append(large.pairs, pair{e, e.in(inRing, 1)})
		}
		l.targets = append(l.targets, large)
	}
	inCache := with(mapped(job.Latency, job.Put, 64), func(e *entry) { e.Span = job.LeastMapped })
	l.add("Alloc region, a lone 64 B Put", callTime, 100, inCache, entry{})
	l.add("Alloc region, a lone FetchAdd", callTime, 100, mapped(job.Latency, job.Atomic, 8), entry{})
}

func (l *targetList) addShmTransfers() {
	large := 0.95
	if version, err := ofi.LibraryVersion(); err == nil && version.AtLeast(2, 0) {
		large = 1.7
	}
	for _, t := range transfers {
		pages := l.entry(job.Bandwidth, t.op, 4*units.KiB)
		l.add("scattered 4 KiB "+t.name+"s in batches, to C", faster, 3, batched(pages), windowedC(pages))
		for _, size := range []int{units.MiB, 16 * units.MiB} {
			bulk := l.entry(job.Bandwidth, t.op, size)
			l.add(units.Size(size)+" "+t.name+", to C", faster, large, bulk, windowedC(bulk))
		}
	}
	pieces := func(n int) entry { return with(l.entry(job.Bandwidth, job.Put, 64), func(e *entry) { e.Batch = n }) }
	l.add("64 B Puts in a batch of 1,000,000, to one of 1,000", faster, 0.8, pieces(1_000_000), pieces(1000))
}

func (l *targetList) addPlainSlices(name string, mode job.Mode, op job.Op) {
	var pairs []pair
	for _, size := range plainSizes {
		e := l.entry(mode, op, size)
		if mode == job.Latency {
			pairs = append(pairs, pair{e, e.in(inC, 1)})
		} else {
			pairs = append(pairs, pair{e, windowedC(e)})
		}
	}
	what := "plain slices of 1 B to 256 MiB, " + name + ", to C: "
	l.targets = append(l.targets,
		target{what: what + "geometric mean", gauge: faster, limit: 1.5, pairs: pairs, onAverage: true},
		target{what: what + "worst size", gauge: faster, limit: 0.8, pairs: pairs})
}

func (l *targetList) addShmWaiting() {
	ping := l.entry(job.Latency, job.Send, 64)
	rare := with(ping, func(e *entry) { e.Pause = 5 * time.Millisecond })
	l.add("CPU of an idle endpoint with a blocked Recv", peerCPU, 1, with(ping, func(e *entry) { e.Pause = 4 * l.duration }), entry{})
	l.add("median latency after 5 ms asleep, to a Unix socket", p50Column.atMost(), 1, rare, rare.on(job.Stream))
	ping.by = oneCore
	l.add("64 B latency on one core, to a Unix socket", longer, 2, ping, ping.on(job.Stream))
	ping.by = oneProc
	l.add("64 B latency with GOMAXPROCS=1, to a Unix socket", longer, 2, ping, ping.on(job.Stream))
}

func (l *targetList) addShmStreams() {
	ping, flood := l.entry(job.Latency, job.Stream, 64), l.entry(job.Bandwidth, job.Stream, units.MiB)
	call, blob := l.entry(job.Latency, job.GRPC, 64), l.entry(job.Bandwidth, job.Blob, units.MiB)
	many := func(e *entry) { e.Goroutines = 64 }
	l.add("net.Conn, 64 B round trips a second, to a Unix socket", faster, 10, ping, ping.on(job.Stream))
	l.add("net.Conn, 1 MiB writes, to a Unix socket", faster, 2, flood, flood.on(job.Stream))
	l.add("gRPC calls a second, one caller, to a Unix socket", faster, 2, call, call.on(job.GRPC))
	l.add("gRPC calls a second, 64 callers, to a Unix socket", faster, 1, with(call, many), with(call.on(job.GRPC), many))
	l.add("1 MiB GET by a gRPC call and a Put, to gRPC", faster, 3, blob, grpcOverTCP(blob))
}

func (l *targetList) addShmFleet(op job.Op, way string) {
	flat, paced, churn := l.fleet(job.Echo, op, 200, 0), l.fleet(job.Echo, op, 200, 10_000), l.fleet(job.Churn, op, 1, 0)
	l.add(way+", "+flat.How()+": rate, to Unix sockets", faster, 3, flat, flat.over(job.GoUnix))
	l.add(way+", "+paced.How()+": server CPU, to Unix sockets", serverCPUColumn.atMost(), 1.25, paced, paced.over(job.GoUnix))
	l.add(way+", dial, request and close, to Go's TCP", longer, 5, churn, churn.over(job.GoTCP))
	l.add(way+", 2000 idle connections: memory of each", connMemory, 64, l.fleet(job.Idle, op, 2000, 0), entry{})
}
