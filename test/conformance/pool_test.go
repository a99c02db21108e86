//go:build linux

package conformance

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/mr"
	"github.com/weft/weft/test/internal/harness"
)

var poolTests = []func(*Test){handlesDieWithTheirBuffer}

func TestPools(t *testing.T)     { harness.OnHost(t, poolTests...) }
func TestRDMAPools(t *testing.T) { harness.OnCards(t, poolTests...) }

// replacingSeed finds Seed(1) behind a handle, and leaves Seed(2).
var replacingSeed = harness.NewProc(func(s *Side, handle mr.Remote) {
	local := s.Alloc(handle.Len(), mr.Local).Bytes() // in a region, so that a card takes any size
	require.NoError(s, s.Conn.Get(s.Ctx, local, handle))
	Seed(1).Check(s, local)
	require.NoError(s, s.Conn.Put(s.Ctx, handle, Seed(2).Fill(local)))
})

// findingDead tries every operation on the handles, once an empty message has come.
var findingDead = harness.NewProc(func(s *Side, handles []mr.Remote) {
	s.Expect(Message{})
	for _, handle := range handles {
		local := s.Alloc(handle.Len(), mr.Local).Bytes()
		require.ErrorIs(s, s.Conn.Get(s.Ctx, local, handle), mr.ErrAccess)
		harness.Equal(s, make([]byte, len(local)), local)
		require.ErrorIs(s, s.Conn.Put(s.Ctx, handle, local), mr.ErrAccess)
		_, err := s.Conn.FetchAdd(s.Ctx, handle, 1)
		require.ErrorIs(s, err, mr.ErrAccess)
	}
})

func handlesDieWithTheirBuffer(t *Test) {
	_, peer := t.Pair(Config{})
	for _, size := range []int{4 * kib, 512 * kib} {
		pool, err := t.Endpoint.NewPool(2*size, harness.Everything)
		require.NoError(t, err)
		get := func() mr.Buffer {
			buffer, err := pool.Get(t.Ctx, size)
			require.NoError(t, err)
			return buffer
		}
		neighbour, first := get(), get()
		kept := neighbour.Remote()
		Seed(1).Fill(neighbour.Bytes())
		for _, span := range []mr.Span{first.Span, first.Slice(8, size-8).Slice(256, size/2)} {
			Seed(1).Fill(span.Bytes())
			replacingSeed.On(peer, span.Remote())
			Seed(2).Check(t, span.Bytes())
		}
		dead := []mr.Remote{first.Remote(), first.Slice(8, 64).Remote(), first.Remote().Slice(8, 64), first.Region.Remote()}
		require.NoError(t, pool.Put(first))

		second := get()
		require.Equal(t, first.Offset, second.Offset)
		Seed(1).Fill(second.Bytes())
		live := second.Remote()
		t.Send(Message{})
		findingDead.On(peer, append(dead, first.Remote(), first.Slice(8, 64).Remote()))
		replacingSeed.On(peer, live)
		replacingSeed.On(peer, kept)

		assert.Equal(t, 1, t.Endpoint.Stats().Regions)
		require.NoError(t, pool.Put(second))
		require.NoError(t, pool.Put(neighbour))
		require.NoError(t, pool.Close())
		assert.Zero(t, t.Endpoint.Stats().Regions)
	}
}
