package suite

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/weft/weft/bench/internal/job"
	"github.com/weft/weft/bench/internal/units"
)

// A spread sums up a figure over the rounds.
type spread struct {
	Median float64 `json:"median"`
	Min    float64 `json:"min"`
	Max    float64 `json:"max"`
	Rounds int     `json:"rounds"`
}

// A figure is made from the results of one round. Some ignore theirs.
type figure func(ours, theirs job.Result) float64

// speed is the calls, round trips or one-way messages in a second.
func speed(r job.Result) float64 { return r.OpsPerSec / float64(r.Legs()) }

func timesAsFast(ours, theirs job.Result) float64 { return speed(ours) / speed(theirs) }

// spreadOf pairs the rounds of two series, latest with latest. It returns nil if either is empty.
func spreadOf(f figure, ours, theirs series) *spread {
	var values []float64
	for i := range min(len(ours), len(theirs)) {
		values = append(values, f(ours[len(ours)-1-i], theirs[len(theirs)-1-i]))
	}
	n := len(values)
	if slices.Sort(values); n == 0 {
		return nil
	}
	return &spread{Median: (values[(n-1)/2] + values[n/2]) / 2, Min: values[0], Max: values[n-1], Rounds: n}
}

func (s *spread) extent() string {
	if s == nil || s.Rounds == 1 {
		return "-"
	}
	return units.Number(s.Min) + " to " + units.Number(s.Max)
}

func (s *spread) String() string {
	switch {
	case s == nil:
		return "-"
	case s.Rounds == 1:
		return units.Number(s.Median)
	}
	return fmt.Sprintf("%s (%s-%s)", units.Number(s.Median), units.Number(s.Min), units.Number(s.Max))
}

// typical returns the round of median speed, or of two the slower.
func (s series) typical() job.Result {
	sorted := slices.SortedFunc(slices.Values(s), func(a, b job.Result) int { return cmp.Compare(speed(a), speed(b)) })
	return sorted[(len(sorted)-1)/2]
}

// headline is the figure by which people know a result.
func headline(r job.Result) string {
	switch {
	case r.Mode == job.Latency && r.InFlight() == 1:
		return units.Micros(r.Usec)
	case r.Mode != job.Bandwidth || r.Size < units.KiB:
		return units.Rate(speed(r))
	}
	return units.Bandwidth(r.MBPerSec)
}

// A comparison is a line of JSON: weft's typical round, a reference's, and how many times as fast weft was.
type comparison struct {
	job.Result
	Against   string      `json:"against,omitempty"`
	Reference *job.Result `json:"reference,omitempty"`
	Ratio     *spread     `json:"ratio,omitempty"`
}

// compare needs at least one round of ours.
func compare(ours series, rival entry, theirs series) comparison {
	c := comparison{Result: ours.typical()}
	if len(theirs) > 0 {
		typical := theirs.typical()
		if c.Against, c.Reference = rival.name(), &typical; typical.Ops > 0 { // an idle fleet has no speed
			c.Ratio = spreadOf(timesAsFast, ours, theirs)
		}
	}
	return c
}
