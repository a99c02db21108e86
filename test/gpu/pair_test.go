//go:build linux && cgo

package gpu_test

import (
	"hash/crc32"
	"log"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/cgo/cuda/cudatest"
	"github.com/weft/weft/mr"
	"github.com/weft/weft/test/gpu/double"
	"github.com/weft/weft/test/internal/harness"
)

func TestMain(m *testing.M) {
	os.Exit(double.Main(func() int {
		if double.Loaded() == "" { // a real context is slow to make, and its descriptors are not ours
			if _, err := cudatest.Open(0); err != nil {
				log.Fatal("the GPU does not work; set WEFT_GPU_DOUBLE=1 to test without it: ", err)
			}
		}
		harness.Main(m.Run)
		return 0
	}))
}

// routes are the pairs of places that involve a GPU: here, and at the peer.
var routes = [][2]Place{{onHost, onGPU}, {onGPU, onHost}, {onGPU, onGPU}}

// A pair is this process's side, connected to a peer process.
type pair struct {
	*harness.Side
	peer *harness.Peer
}

func eachTransport(t *testing.T, test func(*testing.T, *pair)) {
	each(t, harness.HostTransports(), test)
}

func each[T interface {
	testing.TB
	Run(string, func(T)) bool
}](t T, transports []string, test func(T, *pair)) {
	for _, transport := range transports {
		t.Run(strings.ReplaceAll(transport, "/", "-"), func(t T) {
			p := &pair{Side: harness.Begin(t, transport)}
			p.peer = p.Spawn(harness.Process{})
			begin(p.Side)
			beginning.On(p.peer, harness.None{})
			p.Open(harness.Config{})
			p.peer.Open(harness.Config{})
			require.Equal(t, transport, p.Connect(p.peer).Path().Transport)
			test(t, p)
		})
	}
}

// here makes a region in this process.
func (p *pair) here(place Place, size, seed int) mr.Span {
	return alloc(p.Side, Contents{place, size, seed}).span()
}

// there makes a region in the peer.
func (p *pair) there(place Place, size, seed int) Part {
	return allocating.On(p.peer, Contents{place, size, seed})
}

// holdsHere checks memory, on a GPU by a kernel that it launches at once.
func (p *pair) holdsHere(span mr.Span, want []byte) {
	p.Helper()
	seen, err := read(span)
	require.NoError(p, err)
	harness.Equal(p, want, seen)
}

// holdsThere is holdsHere in the peer.
func (p *pair) holdsThere(part Part, want []byte) {
	p.Helper()
	require.Equal(p, crc32.ChecksumIEEE(want), summing.On(p.peer, part), "other bytes in %d at the peer", len(want))
}
