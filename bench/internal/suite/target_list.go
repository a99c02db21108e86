package suite

import (
	"time"

	"github.com/weft/weft/bench/internal/job"
	"github.com/weft/weft/bench/internal/units"
	"github.com/weft/weft/ofi"
)

const (
	// batchLength is about one KV-cache request's pieces.
	batchLength = 4096
	// noAllocation leaves room for what the runtime and the clock allocate in a run.
	noAllocation = 0.01
)

// A targetList collects the targets of one transport.
type targetList struct {
	transport string
	duration  time.Duration
	targets   []target
}

func targetsOf(transport string, duration time.Duration) []target {
	l := &targetList{transport: transport, duration: duration}
	switch transport {
	case "ofi/shm", "ofi/tcp":
		l.addMessages()
		l.addTransfers()
		l.addWaiting()
		l.addStreams()
	case "socket":
		ping, flood := l.entry(job.Latency, job.Send, 64), l.entry(job.Bandwidth, job.Send, units.MiB)
		l.add("64 B latency, to Go's TCP", longer, 1.2, ping, ping.on(job.Stream))
		l.add("1 MiB messages, to Go's TCP", faster, 0.9, flood, flood.on(job.Stream))
	}
	return l.targets
}

func (l *targetList) entry(mode job.Mode, op job.Op, size int) entry {
	return entry{Spec: job.Spec{Mode: mode, Transport: l.transport, Op: op, Size: size, Duration: l.duration}}
}

func (l *targetList) add(what string, g gauge, limit float64, ours, rival entry) {
	l.targets = append(l.targets, target{what, g, limit, ours, rival})
}

func (l *targetList) shm() bool { return l.transport == "ofi/shm" }

// either picks the limit of this transport.
func (l *targetList) either(shm, tcp float64) float64 {
	if l.shm() {
		return shm
	}
	return tcp
}

// socket names what entry.on stands for.
func (l *targetList) socket() string {
	if l.shm() {
		return "a Unix socket"
	}
	return "Go's TCP"
}

func with(e entry, change func(*entry)) entry {
	change(&e)
	return e
}

func grpcOverTCP(e entry) entry {
	return with(e.on(job.GRPC), func(rival *entry) { rival.Transport, rival.Goroutines = job.GoTCP, e.Goroutines })
}

func (l *targetList) addMessages() {
	ping, loop := l.entry(job.Latency, job.Send, 64), l.entry(job.Bandwidth, job.Send, 64)
	batched := with(loop, func(e *entry) { e.Batch = batchLength })
	calls := with(ping, func(e *entry) { e.Op, e.Goroutines = job.Tagged, 64 })
	l.add("64 B latency, to C", longer, l.either(1.5, 1.1), ping, ping.in(inC, 1))
	l.add("64 B, a loop of Send, to C", faster, l.either(2, 20), loop, loop.in(inC, job.DefaultWindow))
	l.add("64 B, Sends in batches, to C", faster, l.either(8, 100), batched, loop.in(inC, job.DefaultWindow))
	if l.shm() {
		l.add("64 B, Sends in batches, to UCX", faster, 1, batched, loop.in(inUCX, job.DefaultWindow))
	}
	l.add("64 B request and reply, 64 goroutines, to gRPC", faster, l.either(50, 20), calls, grpcOverTCP(calls))
	l.add("64 B round trip beside 16 MiB Puts, p99", tail, l.either(500, 1000),
		with(ping, func(e *entry) { e.Bulk, e.Pause, e.Duration = 16*units.MiB, 100*time.Microsecond, 3*l.duration }), entry{})
	l.add("delay of the last of 32 Sends, with no further call, p99", tail, 200,
		with(loop, func(e *entry) { e.Burst, e.Pause, e.Duration = 32, time.Millisecond, 2*l.duration }), entry{})
	l.add("allocations per 64 B message, in round trips", allocations, noAllocation, ping, entry{})
	l.add("allocations per 64 B message, in a loop of Send", allocations, noAllocation, loop, entry{})
	l.add("package ofi alone, 64 B latency over C's", overhead, 100, with(ping, func(e *entry) { e.API = job.OFI }), ping.in(inC, 1))
}

func (l *targetList) addTransfers() {
	large := 0.95
	if version, err := ofi.LibraryVersion(); err == nil && version.AtLeast(2, 0) && l.shm() {
		large = 1.7
	}
	for _, op := range []job.Op{job.Put, job.Get} {
		name := map[job.Op]string{job.Put: "Put", job.Get: "Get"}[op]
		pages := with(l.entry(job.Bandwidth, op, 4*units.KiB), func(e *entry) { e.Batch = batchLength })
		l.add("scattered 4 KiB "+name+"s in batches, to C", faster, l.either(3, 4), pages, pages.in(inC, job.DefaultWindow))
		for _, size := range []int{units.MiB, 16 * units.MiB} {
			bulk, what := l.entry(job.Bandwidth, op, size), units.Size(size)+" "+name
			l.add(what+", to C", faster, large, bulk, bulk.in(inC, job.Window(size, job.DefaultSpan)))
			if !l.shm() {
				l.add(what+", to gRPC", faster, 3, bulk, grpcOverTCP(bulk))
			}
		}
		l.add("allocations per 4 KiB "+name, allocations, noAllocation, l.entry(job.Latency, op, 4*units.KiB), entry{})
	}
	pieces := func(n int) entry { return with(l.entry(job.Bandwidth, job.Put, 64), func(e *entry) { e.Batch = n }) }
	l.add("64 B Puts in a batch of 1,000,000, to one of 1,000", faster, 0.8, pieces(1_000_000), pieces(1000))
}

func (l *targetList) addWaiting() {
	ping := l.entry(job.Latency, job.Send, 64)
	rare := with(ping, func(e *entry) { e.Pause = 5 * time.Millisecond })
	l.add("CPU of an idle endpoint with a blocked Recv", peerCPU, 1, with(ping, func(e *entry) { e.Pause = 4 * l.duration }), entry{})
	l.add("median latency after 5 ms asleep, to "+l.socket(), wakeUp, 1, rare, rare.on(job.Stream))
	ping.by = oneCore
	l.add("64 B latency on one core, to "+l.socket(), longer, 2, ping, ping.on(job.Stream))
	ping.by = oneProc
	l.add("64 B latency with GOMAXPROCS=1, to "+l.socket(), longer, 2, ping, ping.on(job.Stream))
}

func (l *targetList) addStreams() {
	ping, flood := l.entry(job.Latency, job.Stream, 64), l.entry(job.Bandwidth, job.Stream, units.MiB)
	l.add("net.Conn, 64 B round trips a second, to "+l.socket(), faster, l.either(10, 1.8), ping, ping.on(job.Stream))
	l.add("net.Conn, 1 MiB writes, to "+l.socket(), faster, l.either(2, 1), flood, flood.on(job.Stream))
	if l.shm() {
		call := l.entry(job.Latency, job.GRPC, 64)
		many := func(e *entry) { e.Goroutines = 64 }
		l.add("gRPC calls a second, one caller, to "+l.socket(), faster, 2, call, call.on(job.GRPC))
		l.add("gRPC calls a second, 64 callers, to "+l.socket(), faster, 1, with(call, many), with(call.on(job.GRPC), many))
	}
	blob := l.entry(job.Bandwidth, job.Blob, units.MiB)
	l.add("1 MiB GET by a gRPC call and a Put, to gRPC", faster, 3, blob, grpcOverTCP(blob))
}
