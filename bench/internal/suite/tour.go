package suite

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weft/weft/bench/internal/job"
	"github.com/weft/weft/bench/internal/report"
	"github.com/weft/weft/bench/internal/units"
)

// tourTime is shared among the measurements, and leaves the rest of ten seconds for setting up and warming up.
const tourTime = 5 * time.Second

// A stop of the tour is one column of its table.
type stop struct {
	title string
	spec  job.Spec
}

var stops = []stop{
	{"64 B latency", job.Spec{Mode: job.Latency, Op: job.Send, Size: 64}},
	{"64 B messages", job.Spec{Mode: job.Bandwidth, Op: job.Send, Size: 64}},
	{"1 MiB messages", job.Spec{Mode: job.Bandwidth, Op: job.Send, Size: units.MiB}},
	{"4 KiB puts", job.Spec{Mode: job.Bandwidth, Op: job.Put, Size: 4 * units.KiB, Batch: 1024}},
	{"1 MiB puts", job.Spec{Mode: job.Bandwidth, Op: job.Put, Size: units.MiB}},
	{"1 MiB gets", job.Spec{Mode: job.Bandwidth, Op: job.Get, Size: units.MiB}},
}

// Tour times messages, one-sided transfers and a fleet briefly on each transport, beside Go's TCP.
// It fails only if no transport works.
func (l *Lab) Tour(ctx context.Context) error {
	transports := slices.Concat([]string{job.GoTCP}, l.Grid.Transports)
	l.total = len(transports) * (len(stops) + 1)
	l.setDefaults(1, min(tourTime/time.Duration(l.total), 300*time.Millisecond))
	titles, widest := []string{"transport"}, []string{slices.MaxFunc(transports, func(a, b string) int { return len(a) - len(b) })}
	for _, s := range stops {
		titles, widest = append(titles, ">"+s.title), append(widest, "0.00 GB/s 0.00×")
	}
	table := report.NewTable(titles...)
	table.Fit(widest...)
	l.Console.Printf("%s", table.Header())

	results, worked := map[entry]series{}, false
	for _, transport := range transports {
		row := []string{transport}
		for _, s := range stops {
			e := entry{Spec: s.spec}
			e.Transport, e.Duration, e.Verify = transport, l.Grid.Base.Duration, l.Grid.Base.Verify
			cell, ok := l.visit(ctx, e, results)
			row, worked = append(row, cell), worked || ok && transport != job.GoTCP
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		l.Console.Printf("%s", table.Line(row...))
		l.Runner.Close()
	}
	l.Console.Printf("\nTwo processes and plain slices; × is times as fast as Go's TCP, which writes messages of the same size.\n" +
		"Latency is half a round trip. Puts and gets are scattered over 64 MiB, the small ones in batches.\n\n")
	if l.visitFleet(ctx); ctx.Err() != nil {
		return ctx.Err()
	}
	l.Console.Printf("weftbench info says why a transport is unusable, and weftbench help what else there is.\n")
	if !worked {
		return errors.New("no transport works on this host; see weftbench info")
	}
	if l.Grid.Base.Verify {
		return l.outcome(ctx)
	}
	return nil
}

// visit returns one cell of the tour's table.
func (l *Lab) visit(ctx context.Context, e entry, results map[entry]series) (cell string, ok bool) {
	rival := with(e.on(job.Stream), func(rival *entry) { rival.Transport = job.GoTCP })
	if e.IsGo() {
		e = rival
	}
	if len(results[e]) > 0 {
		l.done++
	} else if l.alternate(ctx, 1, []entry{e}, results); len(results[e]) > 0 {
		l.Console.Record(results[e][0])
	} else {
		return "failed", false
	}
	ratio := spreadOf(timesAsFast, results[e], results[rival])
	if ratio == nil {
		return headline(results[e][0]), true
	}
	return fmt.Sprintf("%s %4s×", headline(results[e][0]), shortRatio(ratio.Median)), true
}

// visitFleet prints a row of the default fleet for each transport.
func (l *Lab) visitFleet(ctx context.Context) {
	spec, _ := job.Spec{Mode: job.Fleet, Duration: l.Grid.Base.Duration}.Resolve() // the flag has been checked
	c, results := contest{rivals: []entry{entry{Spec: spec}.over(job.GoTCP)}}, map[entry]series{}
	for _, spec.Transport = range l.Grid.Transports {
		c.ours = append(c.ours, entry{Spec: spec})
	}
	if l.alternate(ctx, 1, slices.Concat(c.rivals, c.ours), results); ctx.Err() == nil {
		l.print(l.fleetTable(c, results))
		l.Console.Printf("\nA server with %s, each with one %s request at a time. CPU is per request;\n"+
			"memory and descriptors are the server's per connection; × is the figure divided by that of Go's TCP.\n\n", spec.How(), units.Size(spec.Size))
	}
}

func shortRatio(ratio float64) string {
	if ratio < 1 {
		return fmt.Sprintf("%.2f", ratio)
	}
	return units.Number(ratio)
}
