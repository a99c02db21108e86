package suite

import (
	"slices"

	"github.com/weft/weft/bench/internal/job"
	"github.com/weft/weft/bench/internal/units"
)

// sweepInFlight keeps out the cells that would spend their time on page faults.
const sweepInFlight = 260 * units.MiB

// sweepSizes has the sizes on both sides of each of the transport's thresholds, and some between.
func sweepSizes() []int {
	sizes := []int{0, 1, units.KiB + 1, 16*units.MiB + 1, 256*units.MiB - 1}
	for _, threshold := range []int{120, 180, 4 * units.KiB, 32 * units.KiB, 64 * units.KiB, 160 * units.KiB, 256 * units.KiB, units.MiB, 2 * units.MiB} {
		sizes = append(sizes, threshold-1, threshold+1)
	}
	slices.Sort(sizes)
	return sizes
}

// A cell is one measurement of a sweep.
type cell struct {
	ours, rival entry
	// line is what the cells that differ only in size have in common.
	line job.Spec
}

// sweepLines returns every operation through every interface, and each variation that the flags leave open.
func (l *Lab) sweepLines() (lines []job.Spec) {
	g := l.Grid
	narrowed := len(g.Ops)+len(g.APIs) > 0
	for _, base := range l.sweepBases() {
		lines = append(lines, base)
		main := base.API == job.Conn && base.Mode == job.Bandwidth && base.Op != job.Tagged && base.Op != job.Swap
		vary := func(open bool, change func(*job.Spec)) {
			if line := base; open && (main || narrowed) {
				change(&line)
				lines = append(lines, line)
			}
		}
		concurrent := len(g.Goroutines) == 0 && base.API != job.OFI && base.Mode == job.Bandwidth
		vary(concurrent, func(s *job.Spec) { s.Goroutines = 8 })
		vary(concurrent, func(s *job.Spec) { s.Goroutines = 256 })
		vary(len(g.Memories) == 0, func(s *job.Spec) { s.Memory = job.Registered })
		vary(!g.Base.Busy, func(s *job.Spec) { s.Busy = true })
	}
	return lines
}

func (l *Lab) sweepBases() (bases []job.Spec) {
	g := l.Grid
	g.Ops = job.Or(g.Ops, job.Send, job.Tagged, job.Put, job.Get, job.Atomic, job.Swap, job.Stream)
	g.APIs, g.Goroutines, g.Sizes = job.Or(g.APIs, job.APIs...), job.Or(g.Goroutines, 1), []int{1}
	for _, g.Base.Mode = range []job.Mode{job.Bandwidth, job.Latency} {
		specs, _, _ := g.Specs() // the flags are valid, and an empty sweep is reported later
		for _, s := range specs {
			// Package ofi sends only tagged messages here, and a lone Put or Get is the same in either mode.
			twin := s.API == job.OFI && s.Op == job.Tagged && slices.Contains(g.Ops, job.Send)
			pingPong := s.Op.IsMessage() && s.API != job.Batch && s.Batch <= 1 && s.Goroutines == 1
			if !twin && (s.Mode == job.Bandwidth || pingPong) {
				bases = append(bases, s)
			}
		}
	}
	return bases
}

// sweepCells returns the cells by transport and then by size, so that those with a reference in common are neighbours.
func (l *Lab) sweepCells() (cells []cell) {
	lines, seen := l.sweepLines(), map[job.Spec]bool{}
	sizes := slices.Sorted(slices.Values(job.Or(l.Grid.Sizes, sweepSizes()...)))
	for _, transport := range l.Grid.Transports {
		for _, size := range sizes {
			for _, line := range lines {
				spec := line
				spec.Size = size
				s, err := spec.Resolve()
				if err != nil || line.Transport != transport || seen[s] || s.InFlight() > 1 && s.InFlight()*s.Size > sweepInFlight {
					continue
				}
				seen[s] = true
				cells = append(cells, cell{entry{Spec: spec}, sweepRival(s), line})
			}
		}
	}
	return cells
}

// sweepRival is C with as many operations in flight. Not every provider has
// atomics, so a read of a word stands in for them.
func sweepRival(s job.Spec) entry {
	if s.Op.IsAtomic() {
		s.Op = job.Get
	}
	return entry{Spec: s}.in(deliveredC, min(s.InFlight(), job.MaxGoroutines))
}
