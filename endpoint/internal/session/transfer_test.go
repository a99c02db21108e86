package session

import (
	"bytes"
	"context"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/endpoint/internal/wire"
	"github.com/weft/weft/mr"
)

func (b *Batch) add(kind wire.Kind, remote mr.Remote, p []byte) {
	if kind == wire.Untagged {
		b.Send(kind, 0, p)
	} else if b.Edit() {
		b.Transfer(kind, &remote, &Local{Bytes: p})
		b.Edited()
	}
}

func (b *Batch) do(ctx context.Context) error {
	if err := b.Start(false); err != nil {
		return err
	}
	return b.Wait(ctx)
}

func TestBatchesAgreeWithAByteArray(t *testing.T) {
	eachShape(t, func(t *testing.T, a, b side) {
		const size = 8 << 20
		r := rand.New(rand.NewPCG(5, 6))
		target, source := noise(1, size), noise(2, size)
		model, sink := bytes.Clone(target), make([]byte, size)
		_, remote := b.expose(t, target)
		batch := a.NewBatch()
		for range 20 {
			batch.Reset()
			var gets [][2]int
			for at, n := r.IntN(100), anySize(r); at+n <= size; at, n = at+n+r.IntN(2)*r.IntN(9), anySize(r) {
				if r.IntN(2) == 0 {
					batch.add(wire.Get, remote.Slice(at, n), sink[at:at+n])
					gets = append(gets, [2]int{at, at + n})
				} else {
					from := min(at*r.IntN(2)+r.IntN(2), size-n)
					batch.add(wire.Put, remote.Slice(at, n), source[from:from+n])
					copy(model[at:], source[from:from+n])
				}
			}
			batch.add(wire.Untagged, mr.Remote{}, nil)
			require.NoError(t, batch.Start(true))
			_, _, err := b.Recv(t.Context(), untagged, nil)
			require.NoError(t, err)
			require.True(t, bytes.Equal(model, target), "the notification overtook a put")
			require.NoError(t, batch.Wait(t.Context()))
			for _, g := range gets {
				require.True(t, bytes.Equal(model[g[0]:g[1]], sink[g[0]:g[1]]))
			}
		}
	})
}

func TestNeighboursMergeOnlyWithinOneAllocation(t *testing.T) {
	a, b := connect(t, shapes["tails"], time.Minute)
	_, remote := b.expose(t, make([]byte, 64))
	p, batch := make([]byte, 64), a.NewBatch()
	batch.add(wire.Put, remote.Slice(0, 16), p[:16])
	batch.add(wire.Put, remote.Slice(16, 16), p[16:32])
	require.Len(t, batch.pieces, 1)
	batch.Reset()
	batch.add(wire.Put, remote.Slice(0, 16), p[:16:16])
	batch.add(wire.Put, remote.Slice(16, 16), p[16:32])
	require.Len(t, batch.pieces, 2)
}

func TestRefusedPutSuppressesOnlyLaterSends(t *testing.T) {
	eachShape(t, func(t *testing.T, a, b side) {
		memory := make([]byte, 1<<20)
		region, stale := b.expose(t, memory)
		require.NoError(t, region.Close())
		batch := a.NewBatch()
		batch.add(wire.Untagged, mr.Remote{}, []byte("before"))
		batch.add(wire.Put, stale, noise(1, len(memory)))
		batch.add(wire.Untagged, mr.Remote{}, []byte("after"))
		for range 2 {
			var failure *BatchError
			err := batch.do(t.Context())
			require.ErrorIs(t, err, mr.ErrAccess)
			require.ErrorAs(t, err, &failure)
			require.Equal(t, 1, failure.Index)
			p := make([]byte, 8)
			n, _, err := b.Recv(t.Context(), untagged, p)
			require.NoError(t, err)
			require.Equal(t, "before", string(p[:n]))
		}
		_, _, err := b.Recv(soon(t, 20*time.Millisecond), untagged, make([]byte, 8))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.True(t, bytes.Equal(make([]byte, len(memory)), memory))
	})
}

func TestCancelledGetLeavesItsBufferAndTheSessionAlone(t *testing.T) {
	eachShape(t, func(t *testing.T, a, b side) {
		memory, p := noise(1, 4<<20), make([]byte, 4<<20)
		_, remote := b.expose(t, memory)
		b.pipe.freeze(true)
		require.ErrorIs(t, a.Transfer(soon(t, 10*time.Millisecond), wire.Get, &remote, p), context.DeadlineExceeded)
		b.pipe.freeze(false)
		again := make([]byte, len(p))
		require.NoError(t, a.Transfer(t.Context(), wire.Get, &remote, again))
		require.True(t, bytes.Equal(memory, again))
		require.True(t, bytes.Equal(make([]byte, len(p)), p))
	})
}

func TestTailThatCannotBeWithdrawnEndsTheSession(t *testing.T) {
	t.Parallel()
	a, b := connect(t, shapes["tails"], time.Minute)
	_, remote := b.expose(t, make([]byte, 4<<20))
	b.pipe.freeze(true)
	require.ErrorIs(t, a.Transfer(soon(t, 100*time.Millisecond), wire.Put, &remote, make([]byte, 4<<20)), context.DeadlineExceeded)
	require.ErrorIs(t, a.Transfer(t.Context(), wire.Put, &remote, nil), ErrPeerLost)
}

func TestClosingARegionEvictsOnlyAStalledPeer(t *testing.T) {
	t.Parallel()
	a, b := connect(t, shapes["tails"], time.Minute)
	idle, remote := b.expose(t, make([]byte, 8))
	require.NoError(t, a.Transfer(t.Context(), wire.Put, &remote, make([]byte, 8)))
	busy, remote := b.expose(t, make([]byte, 4<<20))
	a.pipe.freeze(true)
	batch := a.NewBatch()
	batch.add(wire.Get, remote, make([]byte, 4<<20))
	require.NoError(t, batch.Start(true))
	require.Eventually(t, func() bool { return b.Stats().Rails[0].Sent > 200<<10 }, time.Minute, time.Millisecond)

	require.NoError(t, idle.Close())
	require.True(t, b.Stats().Rails[0].Up)
	require.NoError(t, busy.Close())
	require.False(t, b.Stats().Rails[0].Up)
	a.pipe.freeze(false)
	require.ErrorIs(t, batch.Wait(t.Context()), ErrPeerLost)
}
