package suite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"time"

	"github.com/weft/weft/bench/internal/host"
	"github.com/weft/weft/bench/internal/job"
	"github.com/weft/weft/bench/internal/report"
	"github.com/weft/weft/bench/internal/units"
)

// A pair is weft and its reference, which is the zero entry if the gauge needs none.
type pair struct{ ours, rival entry }

// A target is a figure that weft means to reach.
type target struct {
	what  string
	gauge gauge
	limit float64
	// pairs differ only in size. The worst of them is judged, or with onAverage their geometric mean.
	pairs     []pair
	onAverage bool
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

// A heat is entries that run in turn, with their results. Pairs with one reference share a heat.
type heat struct {
	entries []entry
	rounds  int
	results map[entry]series // nil until it has run
}

// anchor names the heat of p.
func (p pair) anchor() entry { return cmp.Or(p.rival, p.ours) }

// Targets measures every speed target that concerns one host, or if match is not nil those whose name it matches.
func (l *Lab) Targets(ctx context.Context, match *regexp.Regexp) error {
	l.setDefaults(5, 250*time.Millisecond)
	targets := l.selectTargets(match)
	if len(targets) == 0 {
		return errors.New("no target fits these flags; targets are set for shm and socket")
	}
	heats := l.planHeats(targets)
	table := report.NewTable("transport", "what", ">weft", ">reference", ">measured", ">spread", "target", "met")
	for _, t := range targets {
		for _, p := range t.pairs {
			if h := heats[p.anchor()]; h.results == nil {
				h.results = map[entry]series{}
				l.alternate(ctx, h.rounds, h.entries, h.results)
			}
		}
		if ctx.Err() == nil {
			table.Add(l.judge(t, heats)...)
		}
	}
	l.print(table)
	l.Console.Printf("\nMedians of %d rounds of %v, in turn with the reference, on %s.\n"+
		"Runs with many connections are %d times as long, and idle ones have one round. Over a range of sizes, the figures are the worst size's.\n",
		l.Rounds, l.Grid.Base.Duration, host.Summary(), fleetStretch)
	return l.outcome(ctx)
}

func (l *Lab) selectTargets(match *regexp.Regexp) (targets []target) {
	for _, transport := range l.Grid.Transports {
		for _, t := range targetsOf(transport, l.Grid.Base.Duration) {
			if match != nil && !match.MatchString(t.what) || slices.ContainsFunc(t.pairs, func(p pair) bool { return !l.selects(p.ours.Spec) }) {
				continue
			}
			for i := range t.pairs {
				t.pairs[i].ours.Verify, t.pairs[i].ours.Busy = l.Grid.Base.Verify, l.Grid.Base.Busy
			}
			targets = append(targets, t)
		}
	}
	return targets
}

func (l *Lab) selects(spec job.Spec) bool {
	g := l.Grid
	s, err := spec.Resolve()
	return err == nil && allows(g.Ops, s.Op) && allows(g.Sizes, s.Size) && allows(g.APIs, s.API) &&
		allows(g.Memories, s.Memory) && allows(g.Batches, s.Batch) && allows(g.Goroutines, s.Goroutines)
}

// planHeats returns the heats by anchor.
func (l *Lab) planHeats(targets []target) map[entry]*heat {
	heats := map[entry]*heat{}
	for _, t := range targets {
		for _, p := range t.pairs {
			if heats[p.anchor()] == nil {
				heats[p.anchor()] = &heat{rounds: l.Rounds}
			}
			h := heats[p.anchor()]
			if p.ours.Load == job.Idle {
				h.rounds = 1
			}
			for _, e := range []entry{p.ours, p.anchor()} {
				if !slices.Contains(h.entries, e) {
					h.entries, l.total = append(h.entries, e), l.total+h.rounds
				}
			}
		}
	}
	return heats
}

// assess returns the target's figure and its worst pair. The figure is nil unless every pair has run.
func (t target) assess(heats map[entry]*heat) (measured *spread, worst pair) {
	var medians []float64
	var logs float64
	for _, p := range t.pairs {
		results := heats[p.anchor()].results
		s := spreadOf(t.gauge.figure, results[p.ours], results[p.anchor()])
		if s == nil {
			return nil, p
		}
		if measured == nil || s.Median > measured.Median == t.gauge.atMost {
			measured, worst = s, p
		}
		medians, logs = append(medians, s.Median), logs+math.Log(s.Median)
	}
	if t.onAverage {
		measured = &spread{math.Exp(logs / float64(len(medians))), slices.Min(medians), slices.Max(medians), measured.Rounds}
	}
	return measured, worst
}

// judge returns the target's row, and records its verdict.
func (l *Lab) judge(t target, heats map[entry]*heat) []string {
	g, what := t.gauge, t.what
	bound := fmt.Sprintf("%s %g%s", map[bool]string{true: "≤", false: "≥"}[g.atMost], t.limit, g.unit)
	measured, p := t.assess(heats)
	if measured == nil {
		return []string{p.ours.Transport, what, "-", "-", "-", "-", bound, "not run"}
	}
	ours, theirs := heats[p.anchor()].results[p.ours], heats[p.anchor()].results[p.rival]
	met := measured.Median == t.limit || measured.Median < t.limit == g.atMost
	l.Console.Record(verdict{compare(ours, p.rival, theirs), what, measured, g.unit, t.limit, g.atMost, met})
	weft, reference := "-", "-"
	if g.show != nil && !t.onAverage {
		weft, reference = g.show(ours.typical()), g.show(theirs.typical())
	}
	if len(t.pairs) > 1 && !t.onAverage {
		what += " (" + units.Size(p.ours.Size) + ")"
	}
	return []string{p.ours.Transport, what, weft, reference, units.Number(measured.Median) + g.unit, measured.extent(), bound,
		map[bool]string{true: "yes", false: "NO"}[met]}
}
