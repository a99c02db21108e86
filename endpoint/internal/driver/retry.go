package driver

import (
	"context"
	"time"

	"github.com/weft/weft/endpoint/internal/bell"
)

// Retry calls step until it is done or fails, with growing pauses. It is for setting a link up
// on a provider that has nothing to sleep on yet; the data path never waits this way.
func Retry(ctx context.Context, step func() (done bool, err error)) error {
	b, err := bell.New()
	if err != nil {
		return err
	}
	defer b.Close()
	for pause := 20 * time.Microsecond; ; pause = min(pause*3/2, 5*time.Millisecond) {
		if done, err := step(); done || err != nil {
			return err
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		b.Alarm(pause)
		b.Wait()
	}
}
