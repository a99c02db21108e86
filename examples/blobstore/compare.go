package main

import (
	"context"
	"flag"
	"time"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/examples/internal/job"
)

var plainAddr = flag.String("plain", "", "the server's TCP address; the program sets it")

// A comparison is in bytes a second.
type comparison struct{ Weft, Plain float64 }

// compare reads one object from one server's memory both ways, in turns, so that both
// meet the same noise.
func compare(ctx context.Context, ep *endpoint.Endpoint) {
	const size, turns = 1 << 20, 4
	weft, plain := newClient(*job.Addr, ep.DialStream), newClient(*plainAddr, nil)
	w := newWorker(ep, weft, size)
	measure := func(get func() []byte) float64 {
		get()
		clear(w.buffer)
		var last []byte
		gets, start := 0, time.Now()
		for ; gets == 0 || time.Since(start) < *duration/3/2/turns; gets++ {
			last = get()
		}
		rate := float64(gets*size) / time.Since(start).Seconds()
		w.verify(last)
		return rate
	}

	var mean comparison
	for range turns {
		mean.Plain += measure(func() []byte {
			return job.Must(plain.call(ctx, "GetInline", request{Key: w.key}))
		}) / turns
		mean.Weft += measure(func() []byte {
			job.Must(weft.call(ctx, "Get", request{w.key, w.region.Remote()}))
			return w.buffer
		}) / turns
	}
	job.Check(w.region.Close())
	job.Check(weft.Close())
	job.Check(plain.Close())
	job.Report(mean)
}
