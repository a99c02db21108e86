package handshake

import (
	"context"
	"os"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSharedTimeoutsAreNeverEarlyAndBarelyLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit = time.Second
		life, end := context.WithCancel(t.Context())
		timeouts := NewTimeouts(life, limit)
		var waiting sync.WaitGroup
		for pause := range 100 {
			time.Sleep(time.Duration(pause) * limit / 3000)
			waiting.Go(func() {
				start, ctx := time.Now(), timeouts.Start()
				<-ctx.Done()
				assert.WithinRange(t, time.Now(), start.Add(limit), start.Add(limit+limit/slackDivisor))
				assert.ErrorIs(t, context.Cause(ctx), os.ErrDeadlineExceeded)
			})
		}
		waiting.Wait()
		last := timeouts.Start()
		end()
		require.ErrorIs(t, last.Err(), context.Canceled)
	})
}
