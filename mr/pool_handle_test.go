package mr_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/registry"
	"github.com/weft/weft/mr"
)

// A sharedPool is one that peers may read.
type sharedPool struct {
	*mr.Pool
	table *registry.Table
}

func openSharedPool(t testing.TB, budget int) sharedPool {
	table := registry.NewTable()
	p, err := mr.NewPool(func(size int) (*mr.Region, error) {
		region, err := table.Alloc(size, mr.RemoteRead)
		return region.Public(), err
	}, mr.PoolConfig{Budget: budget})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, p.Close()) })
	return sharedPool{p, table}
}

func (p sharedPool) regions() int {
	regions, _ := p.table.Size()
	return regions
}

// A stalledPeer keeps its region until it is told to leave, or evicted.
type stalledPeer struct {
	region            *registry.Region
	recalled, evicted bool
}

func (s *stalledPeer) Recall(registry.ID) { s.recalled = true }
func (s *stalledPeer) leave()             { s.region.Return(s) }

func (s *stalledPeer) Evict() {
	s.evicted = true
	s.leave()
}

// borrow returns nil if the handle is refused.
func (p sharedPool) borrow(handle mr.Remote) *stalledPeer {
	id, _, err := registry.Locate(&handle, p.table.Owner(), handle.Len(), mr.RemoteRead)
	if err != nil {
		return nil
	}
	peer := &stalledPeer{}
	if peer.region = p.table.Borrow(id, peer); peer.region == nil {
		return nil
	}
	return peer
}

func TestABuffersHandleNamesOnlyThatBuffer(t *testing.T) {
	p := openSharedPool(t, 4096)
	neighbour, b := mustGet(t, p.Pool, 1000), mustGet(t, p.Pool, 1000)
	peer := p.borrow(b.Slice(10, 20).Remote())
	require.Equal(t, 1000, peer.region.Len(), "the most that a peer can widen a slice to")
	require.Same(t, &b.Bytes()[0], &peer.region.Bytes()[0])
	parent, offset := peer.region.Parent()
	require.Same(t, b.Region, parent.Public())
	require.Equal(t, b.Offset, offset)
	peer.leave()

	wider, moved := b.Span, b.Span
	wider.Length++
	moved.Offset = neighbour.Offset
	for _, span := range []mr.Span{wider, moved, b.Region.Span(), {Region: b.Region, Length: 1}} {
		handle := span.Remote()
		_, _, err := registry.Locate(&handle, p.table.Owner(), 1, mr.RemoteRead)
		require.ErrorIs(t, err, mr.ErrAccess)
		require.ErrorContains(t, err, "no buffer of its pool")
	}
	require.NoError(t, p.Put(b))
	require.NoError(t, p.Put(neighbour))
}

func TestMemoryStaysOutOfThePoolUntilTheLastPeerLetsGo(t *testing.T) {
	p := openSharedPool(t, 4096)
	b := mustGet(t, p.Pool, 4096)
	handle := b.Remote()
	peers := []*stalledPeer{p.borrow(handle), p.borrow(handle)}
	require.NoError(t, p.Put(b))
	require.ErrorIs(t, p.Put(b), mr.ErrDoubleFree)
	require.Nil(t, p.borrow(handle))
	_, err := tryGet(p.Pool, 1)
	require.ErrorIs(t, err, context.Canceled)

	served := getLater(t.Context(), t, p.Pool, 4096)
	for _, peer := range peers {
		require.Equal(t, mr.PoolStats{Regions: 1, Reserved: 4096, Recalled: 4096, Waiting: 1}, p.Stats())
		require.True(t, peer.recalled && !peer.evicted)
		peer.leave()
	}
	require.NoError(t, <-served)
	require.Equal(t, mr.PoolStats{Regions: 1, Reserved: 4096}, p.Stats())
}

func TestClosingEvictsPeersThatAreStalledInBuffers(t *testing.T) {
	for name, putBackAndClose := range map[string]func(sharedPool, mr.Buffer) []error{
		"pool":     func(p sharedPool, b mr.Buffer) []error { return []error{p.Put(b), p.Close()} },
		"endpoint": func(p sharedPool, b mr.Buffer) []error { return []error{p.table.Close(), p.Put(b)} },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := openSharedPool(t, 4096)
			b := mustGet(t, p.Pool, 100)
			handle := b.Remote()
			peer := p.borrow(handle)
			require.Equal(t, []error{nil, nil}, putBackAndClose(p, b))
			require.True(t, peer.evicted)
			require.Nil(t, p.borrow(handle))
			require.Zero(t, p.regions())
			require.Zero(t, p.Stats().Recalled)
		})
	}
}

func TestAClosedPoolFreesARegionWhenThePeerLetsGo(t *testing.T) {
	p := openSharedPool(t, 4096)
	b := mustGet(t, p.Pool, 100)
	require.NoError(t, p.Close())
	peer := p.borrow(b.Remote())
	require.NoError(t, p.Put(b))
	require.False(t, peer.evicted)
	require.Equal(t, 1, p.regions())
	peer.leave()
	require.Eventually(t, func() bool { return p.regions() == 0 }, time.Minute, time.Millisecond)
}

// Handles are taken, borrowed and returned while their buffer is put back and lent out again.
func TestAPeerNeverSeesTheNextUsersBytes(t *testing.T) {
	p := openSharedPool(t, 1024)
	var group sync.WaitGroup
	for round := range 5000 {
		b, err := p.Get(t.Context(), 256<<(round%3))
		require.NoError(t, err)
		b.Bytes()[0] = byte(round)
		started := make(chan struct{})
		group.Go(func() {
			close(started)
			if peer := p.borrow(b.Remote()); peer != nil {
				assert.Equal(t, byte(round), peer.region.Bytes()[0])
				peer.leave()
			}
		})
		<-started
		require.NoError(t, p.Put(b))
	}
	group.Wait()
	require.Equal(t, mr.PoolStats{Regions: 1, Reserved: 1024}, p.Stats())
}

// BenchmarkPoolWithHandle times a Get, the making of its handle, and the Put that revokes that.
func BenchmarkPoolWithHandle(b *testing.B) {
	p, ctx := openSharedPool(b, 64<<20), b.Context()
	b.ReportAllocs()
	for b.Loop() {
		buffer, err := p.Get(ctx, 4096)
		if err != nil || buffer.Remote().Len() == 0 || p.Put(buffer) != nil {
			b.Fatal("Get, Remote or Put failed")
		}
	}
}
