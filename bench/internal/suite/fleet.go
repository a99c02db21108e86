package suite

import (
	"context"
	"slices"

	"github.com/weft/weft/bench/internal/host"
	"github.com/weft/weft/bench/internal/job"
	"github.com/weft/weft/bench/internal/report"
	"github.com/weft/weft/bench/internal/units"
)

// A column is one figure of a fleet. Its key is that figure's name in JSON.
type column struct {
	title, key string
	value      func(job.Result) float64
	format     func(float64) string
}

var (
	rateColumn        = column{"rate", "ops_per_sec", speed, units.Rate}
	meanColumn        = column{"mean", "usec", func(r job.Result) float64 { return r.Usec }, units.Micros}
	p50Column         = column{"p50", "p50_usec", func(r job.Result) float64 { return r.P50 }, units.Micros}
	p99Column         = column{"p99", "p99_usec", func(r job.Result) float64 { return r.P99 }, units.Micros}
	callColumn        = column{"call p50", "call_p50_usec", func(r job.Result) float64 { return r.CallP50 }, units.Micros}
	stallColumn       = column{"stall", "stall_usec", func(r job.Result) float64 { return r.Stall }, units.Micros}
	allColumn         = column{"all done in", "seconds", func(r job.Result) float64 { return r.Seconds * 1e6 }, units.Micros}
	serverCPUColumn   = column{"server CPU", "peer_cpu_usec_per_op", func(r job.Result) float64 { return r.PeerCPUUsec }, units.Micros}
	clientCPUColumn   = column{"client CPU", "cpu_usec_per_op", func(r job.Result) float64 { return r.CPUUsec }, units.Micros}
	serverIdleColumn  = column{"server CPU", "peer_cpu_percent", func(r job.Result) float64 { return r.PeerCPUPercent }, percent}
	clientIdleColumn  = column{"client CPU", "cpu_percent", func(r job.Result) float64 { return r.CPUPercent }, percent}
	memoryColumn      = column{"memory", "peer_bytes_per_conn", func(r job.Result) float64 { return r.PeerConnBytes }, kibibytes}
	descriptorsColumn = column{"descriptors", "peer_descriptors_per_conn", func(r job.Result) float64 { return r.PeerConnDescriptors }, units.Number}
)

func percent(v float64) string       { return units.Number(v) + "%" }
func kibibytes(bytes float64) string { return units.Number(bytes/units.KiB) + " KiB" }

// ratio is weft's figure divided by the reference's, or zero if that has none.
func (c column) ratio(ours, theirs job.Result) float64 {
	if c.value(theirs) <= 0 {
		return 0
	}
	return c.value(ours) / c.value(theirs)
}

// median needs at least one round.
func (c column) median(rounds series) string {
	return c.format(spreadOf(func(r, _ job.Result) float64 { return c.value(r) }, rounds, rounds).Median)
}

func columnsOf(s job.Spec) []column {
	switch s.Load {
	case job.Idle:
		return []column{serverIdleColumn, clientIdleColumn, memoryColumn, descriptorsColumn}
	case job.Storm:
		return []column{allColumn, p50Column, p99Column, stallColumn, serverCPUColumn, clientCPUColumn, memoryColumn, descriptorsColumn}
	}
	columns := []column{rateColumn, p50Column, p99Column}
	if s.Rate > 0 {
		columns = append(columns, callColumn)
	}
	if s.Load == job.Churn {
		return append(columns, meanColumn, serverCPUColumn, clientCPUColumn)
	}
	return append(columns, serverCPUColumn, clientCPUColumn, memoryColumn, descriptorsColumn)
}

// A fleetComparison is a line of JSON. Its Ratios are weft's figures divided by the reference's.
type fleetComparison struct {
	comparison
	Ratios map[string]*spread `json:"ratios,omitempty"`
}

// Fleet runs specs, which are fleets, beside Go's sockets. It prints a table for each setting.
func (l *Lab) Fleet(ctx context.Context, specs []job.Spec) error {
	contests := fleetContests(specs)
	for _, c := range contests {
		l.total += l.fleetRounds(c) * (len(c.ours) + len(c.rivals))
	}
	for _, c := range contests {
		results := map[entry]series{}
		if l.alternate(ctx, l.fleetRounds(c), slices.Concat(c.rivals, c.ours), results); ctx.Err() != nil {
			return ctx.Err()
		} else if len(results) == 0 {
			continue
		}
		setting := c.rivals[0]
		l.Console.Printf("%s of %s: %s\n\n", setting.Load, units.Size(setting.Size), setting.How())
		l.print(l.fleetTable(c, results))
		l.Console.Printf("\n")
	}
	l.Console.Printf("Medians of rounds taken in turn, on %s. Every echo was verified.\n"+
		"Times are of a whole request; at a fixed rate, from when it was due. CPU is per request, or if idle part of a core.\n"+
		"Memory and descriptors are the server's for each connection, with all the memory that it shares.\n", host.Summary())
	return l.outcome(ctx)
}

func (l *Lab) fleetRounds(c contest) int {
	switch {
	case l.Rounds > 0:
		return l.Rounds
	case c.rivals[0].Load == job.Idle:
		return 1
	}
	return 3
}

// fleetContests groups the specs that differ only in transport and operation, with calls apart from the rest.
// The first rival of each is on Go's TCP.
func fleetContests(specs []job.Spec) (contests []contest) {
	for _, s := range specs {
		s, _ = s.Resolve() // a Grid has checked it
		e := entry{Spec: s}
		i := slices.IndexFunc(contests, func(c contest) bool { return c.rivals[0] == e.over(job.GoTCP) })
		if i < 0 {
			i, contests = len(contests), append(contests, contest{rivals: []entry{e.over(job.GoTCP)}})
		}
		c := &contests[i]
		rivals := []entry{e}
		if !e.IsGo() {
			if c.ours, rivals[0] = append(c.ours, e), e.over(e.socket()); e.Op == job.RPC {
				rivals = append(rivals, with(rivals[0], func(rival *entry) { rival.Op = job.DRPC }))
			}
		}
		for _, rival := range rivals {
			if !slices.Contains(c.rivals, rival) {
				c.rivals = append(c.rivals, rival)
			}
		}
	}
	return contests
}

// fleetTable has a row for each entry that ran, and under each of weft's its ratios. It records them too.
func (l *Lab) fleetTable(c contest, results map[entry]series) *report.Table {
	columns, titles := columnsOf(c.rivals[0].Spec), []string{"transport", "op"}
	for _, column := range columns {
		titles = append(titles, ">"+column.title)
	}
	table := report.NewTable(titles...)
	for _, e := range slices.Concat(c.rivals, c.ours) {
		if len(results[e]) == 0 {
			continue
		}
		row, compared := []string{e.Transport, string(e.Op)}, false
		for _, column := range columns {
			row = append(row, column.median(results[e]))
		}
		table.Add(row...)
		for _, rival := range c.rivals {
			if e.IsGo() || len(results[rival]) == 0 || rival.Transport != job.GoTCP && rival.Transport != e.socket() {
				continue
			}
			record := fleetComparison{compare(results[e], rival, results[rival]), map[string]*spread{}}
			row, compared = []string{"  to " + rival.Transport, ""}, true
			if rival.Op.IsCall() {
				row[1] = string(rival.Op)
			}
			for _, column := range columns {
				record.Ratios[column.key] = spreadOf(column.ratio, results[e], results[rival])
				row = append(row, shortRatio(record.Ratios[column.key].Median)+"×")
			}
			table.Add(row...)
			l.Console.Record(record)
		}
		if !compared {
			l.Console.Record(results[e].typical())
		}
	}
	return table
}
