package suite

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weft/weft/bench/internal/host"
	"github.com/weft/weft/bench/internal/job"
	"github.com/weft/weft/bench/internal/report"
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
	faster = gauge{timesAsFast, "×", false, headline}
	longer = gauge{func(ours, theirs job.Result) float64 { return ours.Usec / theirs.Usec }, "×", true, headline}
	wakeUp = gauge{func(ours, theirs job.Result) float64 { return ours.P50 / theirs.P50 }, "×", true,
		func(r job.Result) string { return units.Micros(r.P50) }}
	overhead = gauge{func(ours, theirs job.Result) float64 { return (ours.Usec - theirs.Usec) * 1e3 }, " ns", true,
		func(r job.Result) string { return units.Micros(r.Usec) }}

	allocations = gauge{func(r, _ job.Result) float64 { return r.Allocs + r.PeerAllocs }, "", true, nil}
	peerCPU     = gauge{func(r, _ job.Result) float64 { return r.PeerCPUUsec * r.OpsPerSec / 1e4 }, "%", true, nil}
	tail        = gauge{func(r, _ job.Result) float64 { return r.P99 * float64(r.Legs()) }, " µs", true, nil}
)

// A target is a figure that weft means to reach.
type target struct {
	what        string
	gauge       gauge
	limit       float64
	ours, rival entry
}

func (t target) entries() []entry {
	if t.gauge.show == nil {
		return []entry{t.ours}
	}
	return []entry{t.ours, t.rival}
}

// A verdict is a target's line of JSON.
type verdict struct {
	comparison
	Target   string  `json:"target"`
	Measured *spread `json:"measured"`
	Unit     string  `json:"unit"`
	Limit    float64 `json:"limit"`
	AtMost   bool    `json:"at_most"`
	Met      bool    `json:"met"`
}

// Targets measures every speed target that concerns one host.
func (l *Lab) Targets(ctx context.Context) error {
	l.setDefaults(5, 250*time.Millisecond)
	var targets []target
	for _, transport := range l.Grid.Transports {
		for _, t := range targetsOf(transport, l.Grid.Base.Duration) {
			if l.selects(t.ours.Spec) {
				t.ours.Verify, t.ours.Busy = l.Grid.Base.Verify && t.ours.Burst == 0, l.Grid.Base.Busy
				targets = append(targets, t)
				l.total += l.Rounds * len(t.entries())
			}
		}
	}
	if len(targets) == 0 {
		return errors.New("no target fits these flags; targets are set for ofi/shm, ofi/tcp and socket")
	}
	table := report.NewTable("transport", "what", ">weft", ">reference", ">measured", ">spread", "target", "met")
	for _, t := range targets {
		results := map[entry]series{}
		if l.alternate(ctx, l.Rounds, t.entries(), results); ctx.Err() == nil {
			table.Add(l.judge(t, results)...)
		}
	}
	l.print(table)
	l.Console.Printf("\nMedians of %d rounds of %v, in turn with the reference, on %s.\n", l.Rounds, l.Grid.Base.Duration, host.Summary())
	return l.outcome(ctx)
}

func (l *Lab) selects(spec job.Spec) bool {
	g := l.Grid
	s, err := spec.Resolve()
	return err == nil && allows(g.Ops, s.Op) && allows(g.Sizes, s.Size) && allows(g.APIs, s.API) &&
		allows(g.Memories, s.Memory) && allows(g.Batches, s.Batch) && allows(g.Goroutines, s.Goroutines)
}

// judge returns the target's row, and records its verdict.
func (l *Lab) judge(t target, results map[entry]series) []string {
	ours, theirs, g := results[t.ours], results[t.rival], t.gauge
	bound := fmt.Sprintf("%s %g%s", map[bool]string{true: "≤", false: "≥"}[g.atMost], t.limit, g.unit)
	measured := spreadOf(g.figure, ours, theirs)
	if g.show == nil {
		measured = spreadOf(g.figure, ours, ours)
	}
	if measured == nil {
		return []string{t.ours.Transport, t.what, "-", "-", "-", "-", bound, "not run"}
	}
	met := measured.Median == t.limit || measured.Median < t.limit == g.atMost
	l.Console.Record(verdict{compare(ours, t.rival, theirs), t.what, measured, g.unit, t.limit, g.atMost, met})
	weft, reference := "-", "-"
	if g.show != nil {
		weft, reference = g.show(ours.typical()), g.show(theirs.typical())
	}
	return []string{t.ours.Transport, t.what, weft, reference, units.Number(measured.Median) + g.unit, measured.extent(), bound,
		map[bool]string{true: "yes", false: "NO"}[met]}
}
