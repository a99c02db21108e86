package report

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/weft/weft/bench/internal/job"
	"github.com/weft/weft/bench/internal/units"
)

// Results prints the results of one mode as they come.
type Results struct {
	console *Console
	table   *Table
	started bool
}

// NewResults returns a printer whose columns fit the results of specs, which are resolved.
func NewResults(console *Console, specs []job.Spec) *Results {
	first := ">latency"
	if specs[0].Mode == job.Bandwidth {
		first = ">bandwidth"
	}
	table := NewTable("transport", "op", ">size", first, ">rate", ">p50", ">p99", ">p99.9", ">CPU/op", ">allocs/op", "how")
	for _, s := range specs {
		const time = "0.00 µs"
		table.Fit(s.Transport, string(s.Op), units.Size(s.Size), "", "0.00 M/s", time, time, time, time)
	}
	return &Results{console: console, table: table}
}

// Add prints r.
func (p *Results) Add(r job.Result) {
	if !p.started {
		p.console.Printf("%s", p.table.Header())
		p.started = true
	}
	first := units.Micros(r.Usec)
	if r.Mode == job.Bandwidth {
		first = units.Bandwidth(r.MBPerSec)
	}
	p.console.Record(r)
	p.console.Printf("%s", p.table.Line(r.Transport, string(r.Op), units.Size(r.Size), first, units.Rate(r.OpsPerSec),
		units.Micros(r.P50), units.Micros(r.P99), units.Micros(r.P999),
		units.Micros(r.CPUUsec+r.PeerCPUUsec), fmt.Sprintf("%.2f", r.Allocs+r.PeerAllocs), how(r)))
	if r.Note != "" {
		p.console.Notef("note: %s", r.Note)
	}
}

func how(r job.Result) string {
	parts := []string{cmp.Or(r.How(), "one goroutine")}
	if r.Bulk > 0 {
		parts = append(parts, "those at "+units.Bandwidth(r.BulkMBPerSec))
	}
	if r.GPUPath != "" {
		parts = append(parts, r.GPUPath)
	}
	if len(r.RailBytes) > 1 {
		var total uint64
		for _, bytes := range r.RailBytes {
			total += bytes
		}
		shares := "rails"
		for _, bytes := range r.RailBytes {
			shares += fmt.Sprintf(" %.0f%%", 100*float64(bytes)/float64(max(total, 1)))
		}
		parts = append(parts, shares)
	}
	if r.Verify {
		parts = append(parts, "verified")
	}
	return strings.Join(parts, ", ")
}
