//go:build linux && cgo

package gpu_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/endpoint/rpc"
	"github.com/weft/weft/test/internal/harness"
)

// servingSwaps reads the first attachment into part, and writes it to the second with its first two pages swapped.
var servingSwaps = harness.NewProc(func(s *harness.Side, part Part) {
	server := rpc.NewServer(rpc.ServerConfig{})
	server.Handle("swap", func(_ context.Context, call *rpc.Call) error {
		in, out, span := call.Attachments()[0], call.Attachments()[1], part.span()
		return errors.Join(in.ReadSpanAt(span, 0), out.WriteSpanAt(span, 0), out.WritePages([]int{0, 1}, span, []int{1, 0}, pageSize))
	})
	served := harness.Go(func() error { return server.Serve(s.Listener) })
	s.Cleanup(func() { assert.NoError(s, errors.Join(server.Shutdown(context.Background()), served())) })
})

func TestAttachments(t *testing.T) {
	const size = 1<<20 + 3
	each(t, harness.Only("shm", "socket"), func(t *testing.T, p *pair) {
		there := p.there(onGPU, size, 0)
		client := rpc.NewClient(p.Endpoint, p.peer.Listen())
		defer func() { require.NoError(t, client.Close()) }()
		servingSwaps.On(p.peer, there)
		for seed, place := range []Place{onHost, onGPU} {
			in, out, want := p.here(place, size, seed+1), p.here(place, size, 0), pattern(seed+1, size)
			_, err := client.Call(p.Ctx, "swap", nil, nil, rpc.ReadableSpan(in), rpc.WritableSpan(out))
			require.NoError(t, err)
			p.holdsThere(there, want)
			p.holdsHere(out, slices.Concat(want[pageSize:2*pageSize], want[:pageSize], want[2*pageSize:]))
		}
	})
}
