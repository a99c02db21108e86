package suite

import (
	"time"

	"github.com/weft/weft/bench/internal/job"
	"github.com/weft/weft/bench/internal/units"
)

const (
	// batchLength is about one KV-cache request's pieces.
	batchLength = 4096
	// noAllocation leaves room for what the runtime and the clock allocate in a run.
	noAllocation = 0.01
	// fleetStretch makes a fleet's run long enough for thousands of goroutines to have several turns.
	fleetStretch = 4
)

// transfers names the one-sided operations.
var transfers = []struct {
	op   job.Op
	name string
}{{job.Put, "Put"}, {job.Get, "Get"}}

// fleetWays names the two ways in which a fleet uses weft.
var fleetWays = []struct {
	op   job.Op
	name string
}{{job.Stream, "streams"}, {job.Send, "messages"}}

// A targetList collects the targets of one transport.
type targetList struct {
	transport string
	duration  time.Duration
	targets   []target
}

func targetsOf(transport string, duration time.Duration) []target {
	l := &targetList{transport: transport, duration: duration}
	switch transport {
	case job.Shm:
		l.addShm()
	case job.Socket:
		l.addSocket()
	default:
		return nil
	}
	l.addAllocations()
	l.addCalls()
	return l.targets
}

func (l *targetList) entry(mode job.Mode, op job.Op, size int) entry {
	return entry{Spec: job.Spec{Mode: mode, Transport: l.transport, Op: op, Size: size, Duration: l.duration}}
}

// fleet takes zero for an unpaced rate.
func (l *targetList) fleet(load job.Load, op job.Op, conns, rate int) entry {
	return with(l.entry(job.Fleet, op, job.RequestSize), func(e *entry) {
		if e.Load, e.Conns, e.Rate, e.Goroutines = load, conns, rate, 1; load == job.Echo {
			e.Duration *= fleetStretch
		}
	})
}

func (l *targetList) add(what string, g gauge, limit float64, ours, rival entry) {
	l.targets = append(l.targets, target{what: what, gauge: g, limit: limit, pairs: []pair{{ours, rival}}})
}

func with(e entry, change func(*entry)) entry {
	change(&e)
	return e
}

func batched(e entry) entry { return with(e, func(e *entry) { e.Batch = batchLength }) }

func bySender(e entry) entry { return with(e, func(e *entry) { e.API = job.Sender }) }

// windowedC is C with the operations in flight that bw has by default.
func windowedC(e entry) entry { return e.in(inC, job.Window(e.Size, job.DefaultSpan)) }

func (l *targetList) addAllocations() {
	add := func(what string, e entry) { l.add("allocations per "+what, allocations, noAllocation, e, entry{}) }
	add("64 B message, in round trips", l.entry(job.Latency, job.Send, 64))
	add("64 B message, in a loop of Send", l.entry(job.Bandwidth, job.Send, 64))
	add("64 B message, through a Sender", bySender(l.entry(job.Bandwidth, job.Send, 64)))
	for _, t := range transfers {
		add("4 KiB "+t.name, l.entry(job.Latency, t.op, 4*units.KiB))
	}
	for _, way := range fleetWays {
		add("request on 16 connections, "+way.name, l.fleet(job.Echo, way.op, 16, 0))
	}
}
