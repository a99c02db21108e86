package suite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/weft/weft/bench/internal/host"
	"github.com/weft/weft/bench/internal/job"
	"github.com/weft/weft/bench/internal/report"
	"github.com/weft/weft/bench/internal/units"
)

const (
	goodRatio = 0.8
	// stepLoss is the share of its bandwidth that a step up in size may lose.
	stepLoss = 0.15
)

// A sweep has the results of its cells.
type sweep struct {
	cells        []cell
	ours, theirs map[cell]series
}

// Sweep times every operation through every interface beside C, and lists the worst first.
func (l *Lab) Sweep(ctx context.Context) error {
	l.setDefaults(3, 30*time.Millisecond)
	s := &sweep{cells: l.sweepCells(), ours: map[cell]series{}, theirs: map[cell]series{}}
	if len(s.cells) == 0 {
		return errors.New("no cell of the sweep fits these flags")
	}
	l.measureCells(ctx, s)

	table, under := report.NewTable(">ratio", ">spread", "transport", "test", ">size", ">weft", ">C", "how"), 0
	for _, c := range s.worstFirst() {
		compared := compare(s.ours[c], c.rival, s.theirs[c])
		r, ratio, theirs := compared.Result, "-", "-"
		if compared.Ratio != nil {
			ratio, theirs = units.Number(compared.Ratio.Median), headline(*compared.Reference)
		}
		if s.ratio(c) < goodRatio {
			under++
		}
		l.Console.Record(compared)
		table.Add(ratio, compared.Ratio.extent(), r.Transport, fmt.Sprint(r.Mode, " ", r.Op), units.Size(r.Size), headline(r), theirs, r.How())
	}
	l.print(table)
	l.Console.Printf("\n%d of %d cells are under %g of C, which has as many operations in flight and awaits the delivery of each write.\n"+
		"Medians of %d rounds of %v. Measured on %s.\n", under, len(table.Rows), goodRatio, l.Rounds, l.Grid.Base.Duration, host.Summary())
	l.printSteps(s.steps())
	return l.outcome(ctx)
}

// measureCells runs each reference in turn with the cells that have it in common.
func (l *Lab) measureCells(ctx context.Context, s *sweep) {
	var rivals []entry
	groups := map[entry][]cell{}
	for _, c := range s.cells {
		if groups[c.rival] == nil {
			rivals = append(rivals, c.rival)
		}
		groups[c.rival] = append(groups[c.rival], c)
	}
	l.total += l.Rounds * (len(rivals) + len(s.cells))
	for _, rival := range rivals {
		entries, results := []entry{rival}, map[entry]series{}
		for _, c := range groups[rival] {
			entries = append(entries, c.ours)
		}
		l.alternate(ctx, l.Rounds, entries, results)
		for _, c := range groups[rival] {
			s.ours[c], s.theirs[c] = results[c.ours], results[rival]
		}
	}
}

// ratio is infinite for a cell without a reference, which so comes last.
func (s *sweep) ratio(c cell) float64 {
	if ratio := spreadOf(timesAsFast, s.ours[c], s.theirs[c]); ratio != nil {
		return ratio.Median
	}
	return math.Inf(1)
}

func (s *sweep) worstFirst() []cell {
	cells := slices.DeleteFunc(slices.Clone(s.cells), func(c cell) bool { return len(s.ours[c]) == 0 })
	slices.SortStableFunc(cells, func(a, b cell) int { return cmp.Compare(s.ratio(a), s.ratio(b)) })
	return cells
}

// A step is one up in size that loses bandwidth where C does not. Its Result is that of the larger size.
type step struct {
	job.Result
	FromBytes    int     `json:"step_from_bytes"`
	FromMBPerSec float64 `json:"step_from_mb_per_sec"`
	Change       float64 `json:"step_change"`
	// CChange is zero where there is no reference.
	CChange float64 `json:"step_change_in_c"`
}

func (s *sweep) steps() (steps []step) {
	change := func(from, to series) float64 {
		if len(from) == 0 || len(to) == 0 || from[0].Size == 0 {
			return 0
		}
		return to.typical().MBPerSec/from.typical().MBPerSec - 1
	}
	last := map[job.Spec]cell{}
	for _, to := range s.cells {
		from := last[to.line]
		last[to.line] = to
		ours, theirs := change(s.ours[from], s.ours[to]), change(s.theirs[from], s.theirs[to])
		if ours < -stepLoss && theirs >= -stepLoss {
			before := s.ours[from].typical()
			steps = append(steps, step{s.ours[to].typical(), before.Size, before.MBPerSec, ours, theirs})
		}
	}
	slices.SortStableFunc(steps, func(a, b step) int { return cmp.Compare(a.Change, b.Change) })
	return steps
}

func (l *Lab) printSteps(steps []step) {
	l.Console.Printf("\nSteps up in size that lose over %.0f%% of bandwidth where C does not: %d\n", 100*stepLoss, len(steps))
	if len(steps) == 0 {
		return
	}
	table := report.NewTable(">weft", ">C", "transport", "test", ">from", ">to", ">before", ">after", "how")
	for _, s := range steps {
		l.Console.Record(s)
		table.Add(fmt.Sprintf("%+.0f%%", 100*s.Change), fmt.Sprintf("%+.0f%%", 100*s.CChange), s.Transport, fmt.Sprint(s.Mode, " ", s.Op),
			units.Size(s.FromBytes), units.Size(s.Size), units.Bandwidth(s.FromMBPerSec), units.Bandwidth(s.MBPerSec), s.How())
	}
	l.Console.Printf("\n")
	l.print(table)
}
