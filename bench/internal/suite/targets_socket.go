package suite

import (
	"fmt"

	"github.com/weft/weft/bench/internal/job"
	"github.com/weft/weft/bench/internal/units"
)

func (l *targetList) addSocket() {
	ping, flood := l.entry(job.Latency, job.Send, 64), l.entry(job.Bandwidth, job.Send, units.MiB)
	loop := l.entry(job.Bandwidth, job.Send, 64)
	l.add("64 B latency, to Go's TCP", longer, 1.2, ping, ping.on(job.Stream))
	l.add("1 MiB messages, to Go's TCP", faster, 0.9, flood, flood.on(job.Stream))
	l.add("64 B, through a Sender, to C", faster, 50, bySender(loop), windowedC(loop))
	// The limits of batches and transfers are what socket has reached, and is not to fall below.
	l.add("64 B, Sends in batches, to C", faster, 55, batched(loop), windowedC(loop))
	for _, t := range transfers {
		pages := l.entry(job.Bandwidth, t.op, 4*units.KiB)
		l.add("scattered 4 KiB "+t.name+"s in batches, to C", faster, 5, batched(pages), windowedC(pages))
		large, huge := l.entry(job.Bandwidth, t.op, units.MiB), l.entry(job.Bandwidth, t.op, 16*units.MiB)
		l.add("1 MiB "+t.name+", to C", faster, 0.85, large, windowedC(large))
		l.add("16 MiB "+t.name+", to C", faster, 0.95, huge, windowedC(huge))
	}
	l.addEncrypted()
	for _, way := range fleetWays {
		l.addSocketRequests(way.op, way.name)
		l.addSocketConnections(way.op, way.name)
	}
}

// addEncrypted adds the targets of Config.TLS. Their references are encrypted too.
func (l *targetList) addEncrypted() {
	for _, t := range transfers {
		large := with(l.entry(job.Bandwidth, t.op, units.MiB), func(e *entry) { e.TLS = true })
		l.add("TLS: 1 MiB "+t.name+", to crypto/tls", faster, 0.9, large, large.on(job.Stream))
	}
	calls := with(l.entry(job.Latency, job.RPC, 64), func(e *entry) { e.TLS, e.Goroutines = true, 64 })
	l.add("TLS: rpc, 64 callers, to gRPC", faster, 5, calls, calls.calling(job.GRPC))
}

func (l *targetList) addSocketRequests(op job.Op, way string) {
	add := func(what string, g gauge, limit float64, e entry) {
		l.add(fmt.Sprintf("%s, %s: %s, to Go's TCP", way, e.How(), what), g, limit, e, e.over(job.GoTCP))
	}
	add("rate", faster, 2, l.fleet(job.Echo, op, 1, 0))
	for _, conns := range []int{16, 200, 2000} {
		for _, goroutines := range []int{1, 16} {
			e := with(l.fleet(job.Echo, op, conns, 0), func(e *entry) { e.Goroutines = goroutines })
			add("rate", faster, 1, e)
			add("p99", p99Column.atMost(), 1.5, e)
		}
	}
	for _, rate := range []int{1000, 10_000} {
		e := l.fleet(job.Echo, op, 200, rate)
		add("server CPU", serverCPUColumn.atMost(), 1.25, e)
		add("p50", pacedMedian, 1.25, e)
	}
}

func (l *targetList) addSocketConnections(op job.Op, way string) {
	many := l.fleet(job.Idle, op, 10_000, 0)
	long := with(l.fleet(job.Idle, op, 2000, 0), func(e *entry) { e.Duration = 0 }) // its default, which has liveness probes in it
	churn, storm := l.fleet(job.Churn, op, 1, 0), l.fleet(job.Storm, op, 2000, 0)
	l.add(way+", 10000 idle connections: descriptors of each", connDescriptors, 1, many, entry{})
	l.add(way+", 10000 idle connections: memory of each", connMemory, 16, many, entry{})
	l.add(way+", 2000 idle connections: CPU", idleCPU, 0.5, long, entry{})
	l.add(way+", dial, request and close, to Go's TCP", longer, 2.5, churn, churn.over(job.GoTCP))
	l.add(way+", 2000 dials at once: stall of an established connection, to Go's TCP", stallColumn.atMost(), 3, storm, storm.over(job.GoTCP))
}
