// Package suite runs weft beside its references, in turn and for several rounds, and reports ratios.
package suite

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/weft/weft/bench/internal/child"
	"github.com/weft/weft/bench/internal/fleet"
	"github.com/weft/weft/bench/internal/job"
	"github.com/weft/weft/bench/internal/reference"
	"github.com/weft/weft/bench/internal/report"
	"github.com/weft/weft/bench/internal/workload"
)

// RunCommand is the subcommand that must call [RunEncoded] with its argument.
const RunCommand = "internal-run"

// A Lab carries out a suite. Its zero fields take the suite's defaults.
type Lab struct {
	Console *report.Console
	// Grid narrows the suite. Its Transports are usable, and its Base gives the Duration of one measurement.
	Grid     job.Grid
	Rounds   int
	Markdown bool
	Runner   workload.Runner

	fabric      reference.Fabric
	noted       map[string]bool
	failures    int
	done, total int
}

// A program is what carries out an entry.
type program int

const (
	inGo       program = iota
	oneCore            // Go, with both processes on one core
	oneProc            // Go, with GOMAXPROCS=1
	inC                // awaits delivery only at the end
	deliveredC         // awaits delivery of each write
	inUCX
	inRing // Go on bare shared memory
)

// An entry is one side of a comparison.
type entry struct {
	job.Spec
	by program
}

func (e entry) name() string {
	switch {
	case e.by == inC || e.by == deliveredC:
		return "C"
	case e.by == inUCX:
		return "UCX"
	case e.by == inRing:
		return "ring"
	case e.IsGo() && e.Op == job.GRPC:
		return "gRPC"
	case e.IsGo() && e.Op == job.DRPC:
		return "drpc"
	case e.IsGo():
		return "Go net"
	}
	return "weft"
}

// socket returns the kind of Go's sockets that stands beside e: Unix beside shared memory, and otherwise TCP.
func (e entry) socket() string {
	if e.Transport == job.Shm {
		return job.GoUnix
	}
	return job.GoTCP
}

// over returns the counterpart of e, a fleet, on that kind of Go's sockets: gRPC for calls, and otherwise a stream.
func (e entry) over(socket string) entry {
	if e.Transport = socket; e.Op.IsCall() {
		e.Op = job.GRPC
	} else {
		e.Op = job.Stream
	}
	return e
}

// calling returns the same calls as e's, by as many goroutines, in another system on Go's sockets.
func (e entry) calling(system job.Op) entry {
	e.Transport, e.Op, e.Memory = e.socket(), system, ""
	return e
}

// on returns the counterpart of e on Go's sockets.
func (e entry) on(op job.Op) entry {
	return entry{job.Spec{Mode: e.Mode, Transport: e.socket(), Op: op, Size: e.Size, Duration: e.Duration, Pause: e.Pause, Busy: e.Busy, TLS: e.TLS}, e.by}
}

// in returns the counterpart of e in a reference program, with that many operations in flight.
func (e entry) in(by program, window int) entry {
	op := e.Op
	if op.IsMessage() {
		op = job.Send
	}
	if by != inRing {
		e.Transport = e.OnLibfabric()
	}
	return entry{job.Spec{Mode: e.Mode, Transport: e.Transport, Op: op, Size: e.Size, Duration: e.Duration, Goroutines: window, Busy: e.Busy}, by}
}

// Close stops every process that the suite has started.
func (l *Lab) Close() {
	l.Runner.Close()
	l.fabric.Close()
}

func (l *Lab) setDefaults(rounds int, duration time.Duration) {
	if l.Rounds == 0 {
		l.Rounds = rounds
	}
	if l.Grid.Base.Duration == 0 {
		l.Grid.Base.Duration = duration
	}
}

// A series is one entry's result in each round. It is empty if the entry could not be run.
type series []job.Result

// alternate runs the entries in turn, starting each round with the next, and appends to their series.
func (l *Lab) alternate(ctx context.Context, rounds int, entries []entry, results map[entry]series) {
	failed := map[entry]bool{}
	for round := range rounds {
		for i := range entries {
			e := entries[(i+round)%len(entries)]
			if l.done++; failed[e] || ctx.Err() != nil {
				continue
			}
			l.Console.Progress(l.done-1, l.total, e.name()+": "+e.String())
			result, err := l.run(ctx, e)
			if failed[e] = err != nil; err == nil {
				results[e] = append(results[e], result)
			} else if delete(results, e); ctx.Err() == nil {
				l.complain(e, err)
			}
		}
	}
}

func (l *Lab) complain(e entry, err error) {
	switch {
	case errors.Is(err, reference.ErrAbsent) || errors.Is(err, errors.ErrUnsupported):
		l.noteOnce(fmt.Sprintf("skipped: %s: %v", e.name(), err))
	case e.by >= inC:
		l.noteOnce(fmt.Sprintf("skipped: %s failed at %s: %v", e.name(), e, err))
	default:
		l.failures++
		l.noteOnce(fmt.Sprintf("failed: %v", err))
	}
}

func (l *Lab) noteOnce(note string) {
	if l.noted == nil {
		l.noted = map[string]bool{}
	}
	if !l.noted[note] {
		l.noted[note] = true
		l.Console.Notef("%s", note)
	}
}

// outcome is the suite's error. A missed target or a missing reference is none.
func (l *Lab) outcome(ctx context.Context) error {
	if l.failures > 0 && ctx.Err() == nil {
		return fmt.Errorf("%d measurements failed", l.failures)
	}
	return ctx.Err()
}

func (l *Lab) run(ctx context.Context, e entry) (result job.Result, err error) {
	resolved, err := e.Resolve()
	switch {
	case err != nil:
		return result, err
	case e.by == inC || e.by == deliveredC:
		return l.fabric.Run(ctx, resolved, e.by == deliveredC)
	case e.by == inUCX:
		return reference.RunUCX(ctx, resolved)
	case e.by == inRing:
		return reference.RunRing(ctx, resolved)
	case e.by != inGo || e.Mode == job.Fleet:
		result, err = l.runConfined(ctx, e)
	default:
		result, err = l.Runner.Run(ctx, e.Spec)
	}
	if result.Note != "" {
		l.noteOnce("note: " + result.Note)
	}
	return result, err
}

// A confinedJob is the argument of RunCommand.
type confinedJob struct {
	Spec    job.Spec
	Devices []string
	Fabric  job.Fabric
}

// runConfined runs both ends as new processes, since Go sizes its scheduler when it starts,
// and a fleet is charged with all that its processes hold.
func (l *Lab) runConfined(ctx context.Context, e entry) (result job.Result, err error) {
	encoded, err := json.Marshal(confinedJob{e.Spec, l.Runner.Devices, l.Runner.Fabric})
	if err != nil {
		return result, err
	}
	cmd, err := child.Self(RunCommand, string(encoded))
	if err != nil {
		return result, err
	}
	start := child.Start
	switch e.by {
	case oneCore:
		start = child.StartOnOneCore
	case oneProc:
		cmd.Env = append(os.Environ(), "GOMAXPROCS=1")
	}
	process, err := start(cmd)
	if err != nil {
		return result, err
	}
	defer process.Stop()
	line, err := process.ReadLine(ctx)
	if err != nil {
		return result, err
	}
	return result, json.Unmarshal([]byte(line), &result)
}

// RunEncoded carries out the job that a Lab has given to a child process.
func RunEncoded(ctx context.Context, encoded string) (job.Result, error) {
	var given confinedJob
	if err := json.Unmarshal([]byte(encoded), &given); err != nil {
		return job.Result{}, err
	}
	if given.Spec.Mode == job.Fleet {
		return fleet.Run(ctx, fleet.Job(given))
	}
	runner := workload.Runner{Devices: given.Devices, Fabric: given.Fabric}
	defer runner.Close()
	return runner.Run(ctx, given.Spec)
}

func (l *Lab) print(table *report.Table) {
	if l.Markdown {
		l.Console.Printf("%s", table.Markdown())
	} else {
		l.Console.Printf("%s", table)
	}
}

// allows reports whether a list of the Grid lets value through.
func allows[T comparable](list []T, value T) bool {
	return len(list) == 0 || slices.Contains(list, value)
}
