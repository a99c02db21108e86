package ofi

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/mr"
)

// BenchmarkOverhead times 64-byte messages between two shm endpoints on one thread, and
// then the same loop in C. An operation is one send or one receive, posted and reaped.
// With a window of 1, each takes two calls into C; a batch shares them.
func BenchmarkOverhead(b *testing.B) {
	needLibrary(b)
	reference := filepath.Join(b.TempDir(), "reference")
	output, err := exec.Command("cc", "-O2", "-o", reference, "testdata/reference.c", "-lfabric").CombinedOutput()
	require.NoError(b, err, "%s", output)

	kinds := []struct {
		name   string
		buffer func(*node, []byte) Buffer
	}{
		{"registered", func(n *node, p []byte) Buffer { return Registered(p, n.expose(p, mr.Local).Keys().Local) }},
		{"region", func(n *node, p []byte) Buffer { return n.expose(p, mr.Local).Buffer(0, len(p)) }},
		{"heap", func(_ *node, p []byte) Buffer { return Bytes(p) }},
	}
	for _, window := range []int{1, 32} {
		for _, kind := range kinds {
			b.Run(fmt.Sprintf("window=%d/%s", window, kind.name), func(b *testing.B) {
				from, to := newPair(b, Query{Provider: "shm", Threading: ThreadDomain})
				from.greet()
				sends := slices.Repeat([]Op{{Kind: OpSend, Peer: from.peer, Buffer: kind.buffer(from, make([]byte, 64))}}, window)
				recvs := slices.Repeat([]Op{{Kind: OpRecv, Buffer: kind.buffer(to, make([]byte, 64))}}, window)
				out := make([]Completion, window)
				b.ReportAllocs()
				for b.Loop() {
					_, recvErr := to.Post(recvs)
					_, sendErr := from.Post(sends)
					if recvErr != nil || sendErr != nil || !fill(to.cq, out) || !fill(from.cq, out) {
						b.Fatal("an operation failed", errors.Join(recvErr, sendErr))
					}
				}
				inGo := float64(b.Elapsed()) / float64(2*window*b.N)
				output, err := exec.Command(reference, strconv.Itoa(window), strconv.Itoa(b.N)).Output()
				require.NoError(b, err)
				inC, err := strconv.ParseFloat(strings.TrimSpace(string(output)), 64)
				require.NoError(b, err)
				b.ReportMetric(inGo, "ns/op")
				b.ReportMetric(inC, "C-ns/op")
				b.ReportMetric(inGo-inC, "over-ns/op")
			})
		}
	}
}

func fill(q *CQ, out []Completion) bool {
	for len(out) > 0 {
		n, err := q.Poll(out)
		if err != nil || n > 0 && out[0].Err != nil {
			return false
		}
		out = out[n:]
	}
	return true
}

// BenchmarkOpenAndClose times a fabric, domain, queues and endpoint of their own.
func BenchmarkOpenAndClose(b *testing.B) {
	for _, q := range []Query{{Provider: "shm"}, tcpQuery(b, MSG, CapMsg)} {
		b.Run(q.Provider, func(b *testing.B) {
			info := find(b, q)
			b.ReportAllocs()
			for b.Loop() {
				scope := &scoped{TB: b}
				newHost(scope, info).open(EndpointConfig{TxSize: 64, RxSize: 64})
				for _, cleanup := range slices.Backward(scope.cleanups) {
					cleanup()
				}
			}
		})
	}
}

type scoped struct {
	testing.TB
	cleanups []func()
}

func (s *scoped) Cleanup(f func()) { s.cleanups = append(s.cleanups, f) }
func (s *scoped) Helper()          {}
