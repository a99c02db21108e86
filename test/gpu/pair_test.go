//go:build linux && cgo

package gpu_test

import (
	"bytes"
	"context"
	"hash/crc32"
	"net/rpc"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/mr"
)

var transports = []string{"ofi/shm", "ofi/tcp", "socket"}

// routes are the pairs of places that involve a GPU: here, and at the peer.
var routes = [][2]Place{{onHost, onGPU}, {onGPU, onHost}, {onGPU, onGPU}}

// A pair is this process's side, connected to a peer process.
type pair struct {
	*Side
	t       testing.TB
	ctx     context.Context
	peer    *rpc.Client
	process *exec.Cmd
	killed  bool
}

func eachTransport(t *testing.T, test func(*testing.T, *pair)) {
	for _, transport := range transports {
		t.Run(strings.ReplaceAll(transport, "/", "-"), func(t *testing.T) { test(t, connect(t, transport)) })
	}
}

func connect(t testing.TB, transport string) *pair {
	ep, err := endpoint.Open(endpoint.Config{Transports: []string{transport}})
	if err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	t.Cleanup(cancel)
	p := &pair{Side: &Side{endpoint: ep}, t: t, ctx: ctx, process: exec.Command(os.Args[0])}
	p.process.Env = append(os.Environ(), peerVariable+"="+transport, "GORACE=atexit_sleep_ms=0")
	p.process.Stderr = os.Stderr
	input, err := p.process.StdinPipe()
	require.NoError(t, err)
	output, err := p.process.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, p.process.Start())
	p.peer = rpc.NewClient(pipes{output, input})
	p.framework = newFramework(t)
	t.Cleanup(func() {
		assert.NoError(t, p.close())
		_ = p.peer.Close()
		if err := p.process.Wait(); !p.killed {
			assert.NoError(t, err, "the peer's exit")
		}
	})

	listener, err := ep.Listen("127.0.0.1:0")
	require.NoError(t, err)
	p.call("Dial", listener.Addr().String(), nil)
	p.conn, err = listener.Accept(ctx)
	require.NoError(t, err)
	require.Equal(t, transport, p.conn.Path().Transport)
	return p
}

// start begins an RPC, and returns a function that waits for it.
func (p *pair) start(method string, argument, result any) (wait func() error) {
	call := p.peer.Go("Side."+method, argument, result, nil)
	return func() error { return (<-call.Done).Error }
}

func (p *pair) call(method string, argument, result any) {
	p.t.Helper()
	require.NoError(p.t, p.start(method, argument, result)())
}

// here makes a region in this process.
func (p *pair) here(place Place, size, seed int) mr.Span {
	p.t.Helper()
	span, _, err := p.alloc(Contents{place, size, seed})
	require.NoError(p.t, err)
	return span
}

// there makes a region in the peer.
func (p *pair) there(place Place, size, seed int) (part Part) {
	p.t.Helper()
	p.call("Alloc", Contents{place, size, seed}, &part)
	return part
}

// holdsHere checks memory, on a GPU by a kernel that it launches at once.
func (p *pair) holdsHere(span mr.Span, want []byte) {
	p.t.Helper()
	seen, err := p.read(span)
	require.NoError(p.t, err)
	require.True(p.t, bytes.Equal(want, seen), "other bytes in %d here", len(want))
}

// holdsThere is holdsHere in the peer.
func (p *pair) holdsThere(part Part, want []byte) {
	p.t.Helper()
	var sum uint32
	p.call("Checksum", part, &sum)
	require.Equal(p.t, crc32.ChecksumIEEE(want), sum, "other bytes in %d at the peer", len(want))
}
