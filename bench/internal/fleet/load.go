package fleet

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/weft/weft/bench/internal/job"
	"github.com/weft/weft/bench/internal/meter"
	"github.com/weft/weft/bench/internal/units"
)

const (
	// dialers is how many connections are set up at a time, where that is not what is timed.
	dialers = 8
	// probeGap is the rest between two requests of the connection whose stall is measured.
	probeGap = time.Millisecond
	// keptRate is the part of its rate that a paced run must reach to go without a note.
	keptRate = 0.95
)

func (c *client) measure() (job.Result, error) {
	switch c.spec.Load {
	case job.Idle:
		return c.weigh(c.idle)
	case job.Churn:
		return c.churn()
	case job.Storm:
		return c.storm()
	}
	return c.weigh(c.echoes)
}

// establish opens the job's connections and makes one request on each. It returns a step for each
// goroutine, of which neighbours are on different connections.
func (c *client) establish() ([]meter.Step, error) {
	conns := c.spec.Conns
	steps := make([]meter.Step, conns*c.spec.Goroutines)
	var dialing sync.WaitGroup
	for first := range dialers {
		dialing.Go(func() {
			for i := first; i < conns && c.ctx.Err() == nil; i += dialers {
				opened, err := c.connect()
				if err == nil {
					for id := i; id < len(steps); id += conns {
						caller := c.newCaller(id)
						steps[id] = func() error { return caller.call(c.ctx, opened) }
					}
					err = steps[i]()
				}
				if err != nil {
					c.abort(err)
				}
			}
		})
	}
	dialing.Wait()
	return steps, context.Cause(c.ctx)
}

func (c *client) echoes() (job.Result, error) {
	steps, err := c.establish()
	if err != nil {
		return job.Result{}, err
	}
	return c.repeat(steps)
}

// idle ends with a request on each connection, which shows that it has outlived its silence.
func (c *client) idle() (job.Result, error) {
	steps, err := c.establish()
	if err != nil {
		return job.Result{}, err
	}
	if _, _, err := c.holdings(); err != nil { // which collects the garbage of setting up
		return job.Result{}, err
	}
	c.rest(meter.WarmUp(c.spec.Duration))
	timed, err := c.time(meter.Loop{Steps: []meter.Step{func() error { c.rest(c.spec.Duration); return nil }}})
	for i := 0; i < len(steps) && err == nil; i++ {
		err = steps[i]()
	}
	r := job.Result{Spec: c.spec, Seconds: timed.Seconds, RailBytes: []uint64{}}
	r.CPUPercent, r.PeerCPUPercent = timed.CPUPercent, timed.PeerCPUPercent
	return r, err
}

func (c *client) rest(d time.Duration) {
	select {
	case <-c.ctx.Done():
	case <-time.After(d):
	}
}

func (c *client) churn() (job.Result, error) {
	steps := make([]meter.Step, c.spec.Conns)
	for id := range steps {
		caller := c.newCaller(id)
		steps[id] = func() error {
			opened, err := c.dial(c.ctx, c.addr)
			if err != nil {
				return err
			}
			defer context.AfterFunc(c.ctx, func() { _ = opened.Close() })()
			return cmp.Or(caller.call(c.ctx, opened), opened.Close())
		}
	}
	return c.repeat(steps)
}

func (c *client) storm() (job.Result, error) {
	established, err := c.connect()
	if err != nil {
		return job.Result{}, err
	}
	prober := c.newCaller(c.spec.Conns)
	if err := prober.call(c.ctx, established); err != nil {
		return job.Result{}, err
	}
	steps := make([]meter.Step, c.spec.Conns)
	for id := range steps {
		caller := c.newCaller(id)
		steps[id] = func() error {
			opened, err := c.connect()
			if err != nil {
				return err
			}
			return caller.call(c.ctx, opened)
		}
	}
	return c.weigh(func() (job.Result, error) {
		over, stall := make(chan struct{}), make(chan time.Duration)
		go func() { stall <- c.probe(prober, established, over) }()
		r, err := c.time(meter.Loop{Steps: steps})
		close(over)
		r.Stall = (<-stall).Seconds() * 1e6
		return r, cmp.Or(err, context.Cause(c.ctx))
	})
}

// probe makes requests until over is closed, and returns the longest time from when one was due to its echo.
func (c *client) probe(prober *caller, on conn, over <-chan struct{}) (longest time.Duration) {
	for due := time.Now(); ; time.Sleep(probeGap) {
		if err := prober.call(c.ctx, on); err != nil {
			c.abort(err)
			return longest
		}
		longest, due = max(longest, time.Since(due)), time.Now().Add(probeGap)
		select {
		case <-over:
			return longest
		default:
		}
	}
}

// repeat runs steps for a warm-up, and then for the job's time.
func (c *client) repeat(steps []meter.Step) (job.Result, error) {
	loop := meter.Loop{Steps: steps, Duration: meter.WarmUp(c.spec.Duration), Rate: c.spec.Rate}
	if _, err := c.time(loop); err != nil {
		return job.Result{}, err
	}
	loop.Duration = c.spec.Duration
	r, err := c.time(loop)
	if asked := float64(c.spec.Rate); r.OpsPerSec < keptRate*asked {
		r.Note = fmt.Sprintf("%s did not keep up with %s", c.spec.Transport, units.Rate(asked))
	}
	return r, err
}

// time runs loop, whose every call is one request.
func (c *client) time(loop meter.Loop) (job.Result, error) {
	loop.Abort = c.abort
	before, err := ask[meter.Usage](c.ctx, c.server, askUsage)
	if err != nil {
		return job.Result{}, err
	}
	tally, err := loop.Run(c.ctx)
	if err != nil {
		return job.Result{}, err
	}
	after, err := ask[meter.Usage](c.ctx, c.server, askUsage)
	served := after.Since(before)

	r := job.NewResult(c.spec, tally.Calls, tally.Elapsed.Seconds())
	calls, whole := tally.Times.Percentiles(), cmp.Or(tally.SinceDue, tally.Times)
	times := whole.Percentiles()
	r.Usec, r.P50, r.P99, r.P999, r.CallP50, r.CallP99 = whole.Mean(), times.P50, times.P99, times.P999, calls.P50, calls.P99
	r.CPUUsec, r.Allocs = tally.Used.Per(r.Ops)
	r.PeerCPUUsec, r.PeerAllocs = served.Per(r.Ops)
	r.CPUPercent, r.PeerCPUPercent = 100*tally.Used.CPU.Seconds()/r.Seconds, 100*served.CPU.Seconds()/r.Seconds
	return r, err
}

// weigh runs a load that leaves the job's connections open, and adds what they hold to its result.
func (c *client) weigh(load func() (job.Result, error)) (job.Result, error) {
	oursBefore, theirsBefore, err := c.holdings()
	if err != nil {
		return job.Result{}, err
	}
	r, err := load()
	if err != nil {
		return r, err
	}
	ours, theirs, err := c.holdings()
	ours, theirs = ours.Since(oursBefore), theirs.Since(theirsBefore)
	conns, shared := float64(c.spec.Conns), ours.Shared+theirs.Shared
	r.ConnBytes, r.PeerConnBytes = float64(ours.Private+shared)/conns, float64(theirs.Private+shared)/conns
	r.SharedConnBytes = float64(shared) / conns
	r.ConnDescriptors, r.PeerConnDescriptors = float64(ours.Descriptors)/conns, float64(theirs.Descriptors)/conns
	return r, err
}

func (c *client) holdings() (ours, theirs meter.Holdings, err error) {
	if theirs, err = ask[meter.Holdings](c.ctx, c.server, askHoldings); err == nil {
		ours, err = meter.ReadHoldings()
	}
	return ours, theirs, err
}
