package suite

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/bench/internal/job"
)

func rates(size int, perSecond ...int64) (s series) {
	for _, ops := range perSecond {
		s = append(s, job.NewResult(job.Spec{Mode: job.Bandwidth, Size: size}, ops, 1))
	}
	return s
}

func TestRatiosArePairedByRound(t *testing.T) {
	got := spreadOf(timesAsFast, rates(1, 10, 40, 90), rates(1, 10, 10, 30))
	assert.Equal(t, &spread{Median: 3, Min: 1, Max: 4, Rounds: 3}, got)
	assert.Nil(t, spreadOf(timesAsFast, rates(1, 10), nil))
}

func TestOnlyOurOwnLossesAreSteps(t *testing.T) {
	s := &sweep{ours: map[cell]series{}, theirs: map[cell]series{}}
	for i, rate := range [][2]int64{{1000, 1000}, {900, 1000}, {500, 1000}, {200, 400}} {
		c := cell{ours: entry{Spec: job.Spec{Size: 1000 + i}}}
		s.cells, s.ours[c], s.theirs[c] = append(s.cells, c), rates(1000+i, rate[0]), rates(1000+i, rate[1])
	}
	steps := s.steps()
	require.Len(t, steps, 1)
	assert.Equal(t, []int{1001, 1002}, []int{steps[0].FromBytes, steps[0].Size})
	assert.Equal(t, s.cells[0], s.worstFirst()[3])
}

func TestEveryTargetCanBeMeasured(t *testing.T) {
	for _, transport := range []string{job.Shm, job.Socket} {
		named := map[string]bool{}
		for _, target := range targetsOf(transport, time.Second) {
			assert.False(t, named[target.what], "twice: %s", target.what)
			named[target.what] = true
			for _, p := range target.pairs {
				_, ours := p.ours.Resolve()
				_, theirs := p.anchor().Resolve()
				assert.NoError(t, errors.Join(ours, theirs), target.what)
				assert.Equal(t, target.gauge.show == nil, p.rival == entry{}, target.what)
			}
		}
		assert.NotEmpty(t, named)
	}
}

func TestARangeOfSizesIsJudgedByItsWorstOrItsMean(t *testing.T) {
	sizes, heats := target{gauge: faster}, map[entry]*heat{}
	for size, rate := range []int64{400, 50, 400} {
		e := entry{Spec: job.Spec{Size: size}}
		p := pair{e, e.in(inC, 1)}
		sizes.pairs = append(sizes.pairs, p)
		heats[p.anchor()] = &heat{results: map[entry]series{p.ours: rates(size, rate), p.rival: rates(size, 100)}}
	}
	measured, worst := sizes.assess(heats)
	assert.Equal(t, []float64{0.5, 1}, []float64{measured.Median, float64(worst.ours.Size)})

	sizes.onAverage = true
	measured, _ = sizes.assess(heats)
	assert.InDelta(t, 2, measured.Median, 1e-9)

	delete(heats[worst.rival].results, worst.ours)
	measured, _ = sizes.assess(heats)
	assert.Nil(t, measured, "a size that failed must not be left out of the mean")
}

func TestSweepMatchesOperationsInFlight(t *testing.T) {
	l := Lab{Grid: job.Grid{Base: job.Spec{Duration: time.Second}, Transports: []string{job.Shm}}}
	apis := map[job.API]bool{}
	for _, c := range l.sweepCells() {
		ours, err := c.ours.Resolve()
		require.NoError(t, err)
		theirs, err := c.rival.Resolve()
		require.NoError(t, err)
		require.Equal(t, []int{ours.InFlight(), ours.Size}, []int{theirs.InFlight(), theirs.Size}, "%s", ours)
		if apis[ours.API] = true; ours.Op.IsTransfer() {
			require.Equal(t, ours.Span, theirs.Span)
		}
	}
	assert.Len(t, apis, len(job.APIs))
}
