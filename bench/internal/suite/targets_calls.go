package suite

import (
	"github.com/weft/weft/bench/internal/job"
	"github.com/weft/weft/bench/internal/units"
)

// callLimits says how many times as fast as its reference each kind of call is to be.
var callLimits = map[string]struct{ rpcOne, rpcMany, stubsOne, stubsMany, attachment float64 }{
	job.Shm:    {15, 12, 10, 10, 4},
	job.Socket: {3, 10, 3, 5, 2.5},
}

// addCalls adds the targets of rpc and weftgrpc. Their names start alike, so that one -match selects them.
func (l *targetList) addCalls() {
	limits := callLimits[l.transport]
	by := func(callers int, e entry) entry { return with(e, func(e *entry) { e.Goroutines = callers }) }
	add := func(what string, g gauge, limit float64, ours, rival entry) {
		l.add("calls: "+what, g, limit, ours, rival)
	}
	beat := func(what string, limit float64, e entry, system job.Op) {
		rival := e.calling(system)
		add(what+", to "+rival.name(), faster, limit, e, rival)
	}
	bare, stubs := l.entry(job.Latency, job.RPC, 64), l.entry(job.Latency, job.WeftGRPC, 64)
	beat("rpc, one caller", limits.rpcOne, bare, job.DRPC)
	beat("rpc, 64 callers", limits.rpcMany, by(64, bare), job.DRPC)
	beat("stubs over weftgrpc, one caller", limits.stubsOne, stubs, job.GRPC)
	beat("stubs over weftgrpc, 64 callers", limits.stubsMany, by(64, stubs), job.GRPC)
	beat("1 MiB into an attachment, 8 callers", limits.attachment, by(8, l.entry(job.Bandwidth, job.Attach, units.MiB)), job.GRPC)
	for _, op := range []job.Op{job.RPC, job.WeftGRPC} {
		e := with(l.fleet(job.Echo, op, 200, 10_000), func(e *entry) { e.Size = 64 })
		add(string(op)+", "+e.How()+": server CPU, to gRPC", serverCPUColumn.atMost(), 0.5, e, e.over(e.socket()))
	}
	add("rpc, allocations in the client", ceiling("", func(r job.Result) float64 { return r.Allocs }), noAllocation, bare, entry{})
	add("rpc, allocations in the server", ceiling("", func(r job.Result) float64 { return r.PeerAllocs }), 2+noAllocation, bare, entry{})
}
