package main

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/bench/internal/job"
)

type compared struct {
	job.Result
	Against   string
	Reference job.Result
	Ratio     struct{ Median, Min, Max float64 }
	Target    string
	FromBytes int `json:"step_from_bytes"`
}

func needC(t *testing.T, transport string) {
	t.Helper()
	need(t, job.OFITCP)
	if need(t, transport); runtime.NumCPU() < 2 {
		t.Skip("the C reference needs two cores")
	}
}

func TestCompareSizes(t *testing.T) {
	needC(t, job.Socket)
	path := filepath.Join(t.TempDir(), "chart.svg")
	against := map[string]bool{}
	for _, c := range records[compared](t, "compare -transport socket -op send -api conn -size 64 -rounds 2 -duration 2ms -svg "+path) {
		against[c.Against] = true
		assert.True(t, 0 < c.Ratio.Min && c.Ratio.Min <= c.Ratio.Median && c.Ratio.Median <= c.Ratio.Max, "%+v", c.Ratio)
	}
	assert.Subset(t, against, map[string]bool{"C": true, "Go net": true, "gRPC": true})
	svg, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, xml.Unmarshal(svg, new(struct{})))
	assert.Contains(t, string(svg), "socket: send latency")
}

func TestCompareSkipsCWithoutACompiler(t *testing.T) {
	need(t, job.OFITCP)
	out := weftbench(t, "compare -transport socket -op stream -size 64 -rounds 1 -duration 2ms -markdown", "CC=false")
	require.Zero(t, out.status, out.stderr)
	assert.Regexp(t, "skipped: C: .*libfabric-dev", out.stderr)
	assert.Contains(t, out.stdout, "| socket | lat stream | 64 B |")
}

func TestCompareTargets(t *testing.T) {
	needC(t, job.Shm)
	var targets string
	for _, c := range records[compared](t, "compare -suite targets -transport "+job.Shm+",socket -rounds 1 -duration 2ms -match "+
		"latency|16_MiB_Puts|blocked|region,_(scattered|a_lone)|streams,_(dial|1_conn)") {
		targets += c.Transport + ": " + c.Target + "; " + c.Against + "\n"
	}
	assert.Regexp(t, "(?s)ring's; ring.*latency, to C; C.*16 MiB Puts.*Puts in batches.*; ring.*Gets in batches.*; ring.*lone FetchAdd.*"+
		"idle.*asleep.*one core.*GOMAXPROCS=1.*shm: streams, dial.*socket: streams, 1 connection: rate.*; Go net", targets)
}

func TestCompareSweep(t *testing.T) {
	needC(t, job.Shm)
	last := 0.0
	for _, c := range records[compared](t, "compare -suite sweep -transport "+job.Shm+" -op send,put,get -api batch -batch 4 -goroutines 1 -memory plain -busy -size 0,129 -rounds 1 -duration 2ms") {
		if c.FromBytes == 0 {
			assert.Equal(t, "C", c.Against)
			assert.Equal(t, c.InFlight(), c.Reference.InFlight())
			assert.GreaterOrEqual(t, c.Ratio.Median, last, "the worst come first")
			last = c.Ratio.Median
		}
	}
}

func TestCompareCalls(t *testing.T) {
	need(t, job.Shm)
	lines := records[compared](t, "compare -transport socket -op rpc -size 64 -goroutines 3 -rounds 1 -duration 2ms")
	require.Len(t, lines, 4, "lat and bw, each against gRPC and drpc")
	lines = append(lines, records[compared](t, "compare -suite targets -transport shm -match ^calls.*callers -rounds 1 -duration 2ms")...)
	require.Len(t, lines, 4+3)
	for _, c := range lines {
		assert.Contains(t, []string{"gRPC", "drpc"}, c.Against)
		assert.Equal(t, map[string]string{job.Shm: job.GoUnix, job.Socket: job.GoTCP}[c.Transport], c.Reference.Transport)
		assert.Equal(t, []int{c.Goroutines, c.Size}, []int{c.Reference.Goroutines, c.Reference.Size})
	}
}
