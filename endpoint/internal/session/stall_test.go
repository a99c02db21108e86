package session

import (
	"context"
	"math"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/endpoint/internal/wire"
	"github.com/weft/weft/mr"
)

// eventually waits until a condition on the session's state holds.
func (s *Session) eventually(t *testing.T, holds func() bool) {
	t.Helper()
	require.Eventually(t, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return holds()
	}, 20*time.Second, time.Millisecond)
}

// A link that has given room since it last refused does not ring for it. So a push that finds
// room only at its end must not let the session sleep.
func TestRoomFoundByAFlushIsProgress(t *testing.T) {
	a, b := connect(t, shapes["large frames"], time.Minute)
	b.pipe.freeze(true)
	batch := a.NewBatch()
	for range 16 {
		batch.add(wire.Untagged, mr.Remote{}, make([]byte, copySize))
	}
	require.NoError(t, batch.Start(true))
	a.mu.Lock()
	for a.push() {
	}
	a.pipe.locked(func() { b.pipe.inbound = nil })
	moved, waiting := a.push(), !a.sendQueue.empty()
	a.mu.Unlock()
	require.True(t, waiting)
	require.True(t, moved)
}

func TestLongestPeerTimeoutNeverPasses(t *testing.T) {
	a, _ := connect(t, shapes["tails"], math.MaxInt64)
	a.tick()
	_, err := a.Send(t.Context(), wire.Untagged, 0, nil)
	require.NoError(t, err)
}

// awaitTag starts a receive that waits in the background, and returns its result.
func (s side) awaitTag(t *testing.T, tag uint64) <-chan error {
	result := make(chan error, 1)
	go func() {
		_, _, err := s.Recv(t.Context(), Match{Class: wire.Tagged, Tag: tag}, nil)
		result <- err
	}()
	s.eventually(t, s.anyWaiting)
	return result
}

func TestRoomMadeByAnotherReceiverReachesALaterTag(t *testing.T) {
	for name, size := range map[string]int{"eager": 1 << 20, "offered": 3 << 20} {
		t.Run(name, func(t *testing.T) {
			a, b := connect(t, shapes["tails"], time.Minute)
			result := b.awaitTag(t, 1)
			var sender sync.WaitGroup
			defer sender.Wait()
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			sender.Go(func() {
				for range (9 << 20) / size {
					_, _ = a.Send(ctx, wire.Tagged, 0, make([]byte, size))
				}
				_, _ = a.Send(ctx, wire.Tagged, 1, nil)
			})
			b.eventually(t, func() bool {
				return b.wanted > b.granted || b.fetched > 5<<20 && b.fetches == 0 && len(b.offered) > 0 && !b.fetchDue
			})
			for range (3 << 20) / size {
				_, _, err := b.Recv(t.Context(), Match{Class: wire.Tagged}, make([]byte, size))
				require.NoError(t, err)
			}
			select {
			case err := <-result:
				require.NoError(t, err)
			case <-time.After(10 * time.Second):
				require.Fail(t, "the sender is still held up")
			}
		})
	}
}

// outwait makes the session believe that nothing has changed for long.
func (s side) outwait() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.noticeDeadlock(time.Hour)
	s.noticeDeadlock(time.Hour)
}

func TestSenderThatGaveUpIsNoDeadlock(t *testing.T) {
	a, b := connect(t, shapes["tails"], time.Minute)
	result := b.awaitTag(t, 1)
	ctx, cancel := context.WithCancel(t.Context())
	var sender sync.WaitGroup
	sender.Go(func() {
		for ctx.Err() == nil {
			_, _ = a.Send(ctx, wire.Tagged, 0, make([]byte, 1<<20))
		}
	})
	b.eventually(t, func() bool { return b.wanted > b.granted })
	cancel()
	sender.Wait()
	a.tick()
	b.eventually(t, func() bool { return b.wanted <= b.granted })
	b.outwait()
	_, err := a.Send(t.Context(), wire.Tagged, 1, nil)
	require.NoError(t, err)
	require.NoError(t, <-result)
}

func TestSlowPullIsNoDeadlock(t *testing.T) {
	a, b := connect(t, shapes["tails"], time.Minute)
	large := make([]byte, 9<<20)
	var calls sync.WaitGroup
	defer calls.Wait()
	for range 2 {
		calls.Go(func() {
			_, err := a.Send(t.Context(), wire.Tagged, 0, large)
			assert.NoError(t, err)
		})
	}
	result := b.awaitTag(t, 1)
	b.eventually(t, func() bool { return len(b.offered) == 2 })
	a.pipe.freeze(true)
	calls.Go(func() {
		for p := range 2 {
			_, _, err := b.Recv(t.Context(), Match{Class: wire.Tagged}, make([]byte, len(large)))
			assert.NoError(t, err, "message %d", p)
		}
	})
	b.eventually(t, func() bool { return b.gets.Len() > 0 })
	b.outwait()
	a.pipe.freeze(false)
	_, err := a.Send(t.Context(), wire.Tagged, 1, nil)
	require.NoError(t, err)
	require.NoError(t, <-result)
}

// The id of an offer that has been fetched is out of use at the sender, but not here.
func TestOfferIDsMustGrow(t *testing.T) {
	a, b := connect(t, shapes["tails"], time.Minute)
	result := b.awaitTag(t, 1)
	_, err := a.Send(t.Context(), wire.Untagged, 0, make([]byte, 3<<20))
	require.NoError(t, err)
	a.mu.Lock()
	a.record(wire.Offer, wire.Args{uint64(wire.Tagged), 1, 8, a.lastOffer})
	a.kick()
	a.mu.Unlock()
	require.ErrorIs(t, <-result, ErrPeerLost)
}
