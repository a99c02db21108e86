package meter

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPercentilesAreWithinOnePercent(t *testing.T) {
	for _, unit := range []time.Duration{time.Nanosecond, time.Microsecond, time.Second} {
		var h Histogram
		for i := range time.Duration(1000) {
			h.Add((i + 1) * unit)
		}
		got, usec := h.Percentiles(), unit.Seconds()*1e6
		assert.InEpsilonSlice(t, []float64{500 * usec, 990 * usec, 999 * usec, 500.5 * usec},
			[]float64{got.P50, got.P99, got.P999, h.Mean()}, 0.01)
	}
}

func TestLoopCountsEveryCall(t *testing.T) {
	var calls atomic.Int64
	step := func() error { calls.Add(1); return nil }
	loop := Loop{Steps: []Step{step, step, step}, Duration: 5 * time.Millisecond, Stride: 50, Settle: func() error { return nil }}
	tally, err := loop.Run(t.Context())
	require.NoError(t, err)
	assert.Equal(t, calls.Load(), tally.Calls)
}

func TestOneFailureEndsEveryLane(t *testing.T) {
	ctx, abort := context.WithCancelCause(t.Context())
	failure := errors.New("broken")
	blocked := func() error { <-ctx.Done(); return ctx.Err() }
	_, err := Loop{Steps: []Step{blocked, func() error { return failure }}, Duration: time.Hour, Abort: abort}.Run(ctx)
	require.ErrorIs(t, err, failure)
}
