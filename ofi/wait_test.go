package ofi

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/mr"
)

func TestWaitPingPong(t *testing.T) { eachReliable(t, CapMsg, testWaitPingPong) }

func testWaitPingPong(t *testing.T, q Query) {
	const rounds = 300
	a, b := newPair(t, q)
	a.greet()
	b.greet()
	ctx := deadline(t)
	play := func(n *node, serves bool) error {
		out := make([]Completion, 1)
		for i := range 2 * rounds {
			var err error
			if i%2 == 0 == serves {
				for err = ErrAgain; err == ErrAgain && ctx.Err() == nil; err = n.Inject(nil, n.peer) {
					_, _ = n.cq.Poll(nil)
				}
			} else if err = n.Recv(Buffer{}, 0); err == nil {
				_, err = n.cq.Wait(ctx, out)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	result := make(chan error)
	go func() { result <- play(b, false) }()
	assert.NoError(t, play(a, true))
	require.NoError(t, <-result)
}

func TestWaitEnds(t *testing.T) {
	eachReliable(t, CapMsg, func(t *testing.T, q Query) {
		a, _ := newPair(t, q)
		out := make([]Completion, 1)
		require.NoError(t, a.Recv(Buffer{}, 1))
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Millisecond)
		defer cancel()
		_, err := a.cq.Wait(ctx, out)
		require.ErrorIs(t, err, context.DeadlineExceeded)

		time.AfterFunc(2*time.Millisecond, func() { _ = a.Close() })
		_, err = a.cq.Wait(deadline(t), out)
		require.NoError(t, err)
		require.ErrorIs(t, out[0].Err, ErrCanceled)

		time.AfterFunc(2*time.Millisecond, func() { _ = a.cq.Close() })
		_, err = a.cq.Wait(deadline(t), out)
		require.ErrorIs(t, err, ErrClosed)
	})
}

func TestEventWait(t *testing.T) {
	info, ctx := find(t, tcpQuery(t, MSG, CapMsg)), deadline(t)
	client, server := newHost(t, info).open(EndpointConfig{}), newHost(t, info)
	name := server.listen()
	outcome := make(chan Event)
	go func() {
		time.Sleep(2 * time.Millisecond)
		assert.NoError(t, client.Connect(name, nil))
		event, err := client.eq.Wait(ctx)
		assert.NoError(t, err)
		outcome <- event
	}()
	request, err := server.eq.Wait(ctx)
	require.NoError(t, err)
	require.NoError(t, server.open(EndpointConfig{Request: request.Request}).Accept(nil))
	accepted, err := server.eq.Wait(ctx)
	require.NoError(t, err)
	require.Equal(t, EventConnected, accepted.Kind)
	require.Equal(t, EventConnected, (<-outcome).Kind)
}

func TestEmptyEventPollDoesNotAllocate(t *testing.T) {
	eq := newHost(t, find(t, tcpQuery(t, MSG, CapMsg))).eq
	require.Zero(t, testing.AllocsPerRun(100, func() { _, _, _ = eq.Poll() }))
}

func TestDescriptors(t *testing.T) {
	tcp, shm := newHost(t, find(t, tcpQuery(t, MSG, CapMsg))), newHost(t, find(t, Query{Provider: "shm"}))
	for q, want := range map[*CQ]bool{tcp.cq: true, shm.cq: false, kept(tcp.domain.OpenCQ(CQConfig{PollOnly: true}))(t): false} {
		_, has := q.Descriptor()
		require.Equal(t, want, has)
		safe, err := q.TryWait()
		require.NoError(t, err)
		require.Equal(t, want, safe)
	}
}

func TestCounters(t *testing.T) {
	eachReliable(t, CapMsg|CapRMA, func(t *testing.T, q Query) {
		counters := map[*node]*Counter{}
		a, b := newPair(t, q, func(n *node, config *EndpointConfig) {
			counters[n] = kept(n.domain.OpenCounter())(t)
			config.Counters = map[*Counter]Caps{counters[n]: CapWrite | CapRecv}
		})
		ctx, waits := deadline(t), make(chan error)
		for _, threshold := range []uint64{13, 3} {
			go func() { waits <- counters[a].Wait(ctx, threshold) }()
		}
		at := b.expose(make([]byte, 8), mr.RemoteWrite).Remote(0)
		for range 3 {
			a.retry(func() error { return a.Write(Bytes(make([]byte, 8)), a.peer, at, 0) })
			a.expect(OpWrite, 0)
		}
		require.NoError(t, <-waits)
		done, failed, err := counters[a].Read()
		require.NoError(t, err)
		require.Equal(t, [2]uint64{3, 0}, [2]uint64{done, failed})
		require.NoError(t, counters[a].Add(10))
		require.NoError(t, <-waits)
	})
}
