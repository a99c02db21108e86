package main

import (
	"fmt"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/bench/internal/job"
)

const briefFleet = "fleet -rounds 1 -duration 5ms"

type fleetLine struct {
	compared
	Ratios map[string]struct{ Median float64 }
}

// weftLines runs a brief fleet, and leaves out the lines of Go's own sockets.
func weftLines(t *testing.T, flags string) []fleetLine {
	return slices.DeleteFunc(records[fleetLine](t, briefFleet+flags), fleetLine.IsGo)
}

func TestFleetRunsEveryLoadBesideGo(t *testing.T) {
	for transport, rivals := range map[string][]string{job.Socket: {job.GoTCP}, job.Shm: {job.GoTCP, job.GoUnix}} {
		t.Run(transport, func(t *testing.T) {
			need(t, transport)
			lines := weftLines(t, " -conns 3 -load echo,idle,churn,storm -transport "+transport)
			require.Len(t, lines, len(job.Loads)*2*len(rivals), "streams and messages")
			for _, l := range lines {
				assert.Equal(t, transport, l.Transport)
				assert.Contains(t, rivals, l.Reference.Transport)
				assert.Equal(t, l.How(), l.Reference.How())
				assert.Equal(t, l.Load == job.Idle, l.Ops == 0, "%s", l.Spec)
				assert.Equal(t, l.Load == job.Storm, l.Stall > 0, "%s", l.Spec)
				if l.Load == job.Storm {
					assert.EqualValues(t, 3, l.Ops)
				}
				if l.Load != job.Idle {
					assert.InEpsilon(t, l.P99/l.Reference.P99, l.Ratios["p99_usec"].Median, 1e-9)
				}
				if runtime.GOOS == "linux" && l.Load != job.Churn {
					assert.Equal(t, []float64{1, 1, 0}, []float64{l.Reference.ConnDescriptors, l.Reference.PeerConnDescriptors, l.Reference.SharedConnBytes})
					assert.Equal(t, transport == job.Shm, l.SharedConnBytes > 0, "%s", l.Spec)
				}
			}
		})
	}
}

func TestFleetSharesConnectionsAndKeepsToItsRate(t *testing.T) {
	lines := weftLines(t, " -transport socket -conns 2 -goroutines 5 -rate max,2k -size 8,70001")
	require.Len(t, lines, 8)
	for _, l := range lines {
		assert.Contains(t, []job.Op{job.Stream, job.Tagged}, l.Op)
		assert.LessOrEqual(t, l.CallP50, l.P50)
		if l.Rate > 0 {
			assert.LessOrEqual(t, l.Ops, int64(10), "2,000 a second for 5 ms")
		}
	}
}

func TestFleetTable(t *testing.T) {
	out := weftbench(t, briefFleet+" -transport socket,go/unix -op stream -conns 2 -rate 100M")
	require.Zero(t, out.status, out.stderr)
	assert.Regexp(t, `(?s)echo of 256 B: 2 connections, 100000000 requests.*call p50 +server CPU.*descriptors\ngo/tcp .*\ngo/unix .*\nsocket .*\n +to go/tcp .*×\n`, out.stdout)
	assert.Contains(t, out.stderr, "socket did not keep up with 100 M/s")
}

func TestFleetRunsCallsBesideGRPCAndDRPC(t *testing.T) {
	need(t, job.Shm)
	var pairs []string
	for _, l := range weftLines(t, " -transport shm -op rpc,weftgrpc -conns 2 -goroutines 3 -load echo,churn") {
		assert.Positive(t, l.Ops, "%s", l.Spec)
		assert.Equal(t, l.How(), l.Reference.How())
		pairs = append(pairs, fmt.Sprint(l.Load, " ", l.Op, " ", l.Against, " ", l.Reference.Transport))
	}
	assert.Subset(t, pairs, []string{"echo rpc gRPC go/tcp", "echo rpc drpc go/unix", "echo weftgrpc gRPC go/unix", "churn rpc drpc go/unix"})
}
