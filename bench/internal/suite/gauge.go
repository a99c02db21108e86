package suite

import (
	"math"

	"github.com/weft/weft/bench/internal/job"
	"github.com/weft/weft/bench/internal/units"
)

// A gauge is a kind of figure, and the side of a limit on which it is good.
type gauge struct {
	figure figure
	unit   string
	atMost bool
	// show gives the figure behind a ratio. It is nil where there is no reference.
	show func(job.Result) string
}

var (
	faster   = gauge{timesAsFast, "×", false, headline}
	longer   = meanColumn.atMost()
	overhead = gauge{func(ours, theirs job.Result) float64 { return (ours.Usec - theirs.Usec) * 1e3 }, " ns", true, meanColumn.show}
	// pacedMedian takes the worse ratio: the time from when a request was due has all of its
	// queueing, but also the pacer's own delay, which draws the ratio towards 1.
	pacedMedian = gauge{func(ours, theirs job.Result) float64 {
		return max(p50Column.ratio(ours, theirs), callColumn.ratio(ours, theirs))
	}, "×", true, func(r job.Result) string { return p50Column.show(r) + ", call " + callColumn.show(r) }}

	callTime    = ceiling(" ns", func(r job.Result) float64 { return r.Usec * 1e3 })
	tail        = ceiling(" µs", func(r job.Result) float64 { return r.P99 * float64(r.Legs()) })
	allocations = ceiling("", func(r job.Result) float64 { return r.Allocs + r.PeerAllocs })
	peerCPU     = ceiling("%", func(r job.Result) float64 { return r.PeerCPUUsec * r.OpsPerSec / 1e4 })

	// These take the end of a fleet that is worse off. Descriptors are rounded, since an endpoint has a few of its own.
	idleCPU         = ceiling("%", func(r job.Result) float64 { return max(r.CPUPercent, r.PeerCPUPercent) })
	connMemory      = ceiling(" KiB", func(r job.Result) float64 { return max(r.ConnBytes, r.PeerConnBytes) / units.KiB })
	connDescriptors = ceiling("", func(r job.Result) float64 {
		return math.Round(100*max(r.ConnDescriptors, r.PeerConnDescriptors)) / 100
	})
)

// ceiling returns the gauge of a figure that needs no reference, and should be low.
func ceiling(unit string, value func(job.Result) float64) gauge {
	return gauge{func(r, _ job.Result) float64 { return value(r) }, unit, true, nil}
}

// atMost returns the gauge of c's ratio to a reference, which should be low.
func (c column) atMost() gauge { return gauge{c.ratio, "×", true, c.show} }

func (c column) show(r job.Result) string { return c.format(c.value(r)) }
