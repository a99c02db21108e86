package reference

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/bench/internal/job"
)

func TestAPeerChoosesNoArgumentsOfATool(t *testing.T) {
	for _, change := range []func(*ToolRun){
		func(r *ToolRun) { r.Card.Device = "mlx5_0 --mmap=file" },
		func(r *ToolRun) { r.Card.Device = "-R" },
		func(r *ToolRun) { r.Tool = "other" },
		func(r *ToolRun) { r.Op = job.Atomic },
		func(r *ToolRun) { r.Iterations = MaxIterations + 1 },
	} {
		run := ToolRun{Tool: Perftest, Op: job.Put, Size: 1, Iterations: 5, Card: CardPort{Device: "mlx5_0"}}
		change(&run)
		require.ErrorContains(t, run.Check(), "is no run of a tool")
	}
}

func FuzzPerftestResult(f *testing.F) {
	run := ToolRun{Tool: Perftest, Op: job.Put, Size: 1 << 20}
	usec, err := run.parse(" 1000.0 ")
	require.NoError(f, err)
	require.InEpsilon(f, 1000, usec, 1e-9, "its megabytes are binary")
	for _, line := range []string{"12.5", "nan", "inf", "0", ""} {
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, line string) {
		if usec, err := run.parse(line); err == nil {
			require.Positive(t, usec)
		}
	})
}
