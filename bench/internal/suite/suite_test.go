package suite

import (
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
	for _, transport := range []string{"ofi/shm", "ofi/tcp", "socket"} {
		for _, target := range targetsOf(transport, time.Second) {
			for _, e := range target.entries() {
				_, err := e.Resolve()
				assert.NoError(t, err, target.what)
			}
		}
	}
}

func TestSweepMatchesOperationsInFlight(t *testing.T) {
	l := Lab{Grid: job.Grid{Base: job.Spec{Duration: time.Second}, Transports: []string{"ofi/shm"}}}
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
