//go:build linux

package conformance

import (
	"context"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/mr"
	"github.com/weft/weft/test/internal/harness"
)

var cancelTests = []func(*Test){cancelledCallsDoNothing, cancelledWaitsConsumeNothing, messagesSurviveCancelStorm, transfersSurviveCancelStorm}

func TestCancellation(t *testing.T) {
	harness.On(t, harness.AndTLS(harness.HostTransports()), cancelTests...)
}
func TestRDMACancellation(t *testing.T) { harness.OnCards(t, cancelTests...) }

func cancelledCallsDoNothing(t *Test) {
	_, peer := t.Pair(Config{})
	whole := peer.Alloc(kib, harness.Everything, 1)
	peer.Send(Message{Size: 8, Seed: 2})
	ctx, cancel := context.WithCancel(t.Ctx)
	cancel()
	for op, err := range harness.EveryCall(ctx, t.Conn, whole) {
		require.ErrorIs(t, err, context.Canceled, op)
	}
	t.Expect(Message{Size: 8, Seed: 2})
	peer.Holds(whole, Seed(1).Bytes(kib))
	t.Works(peer)
}

func cancelledWaitsConsumeNothing(t *Test) {
	conn, peer := t.Pair(Config{})
	expectSilence(t.Side)
	require.ErrorIs(t, conn.Send(t.Timeout(moment), make([]byte, 5*mib)), context.DeadlineExceeded)

	b := conn.NewBatch()
	b.Send(make([]byte, 5*mib))
	b.Send(nil)
	require.ErrorIs(t, b.Do(t.Timeout(moment)), context.DeadlineExceeded)

	var sent []Message
	for {
		m := Message{Size: 60 * kib, Seed: Seed(len(sent))}
		if err := conn.Send(t.Timeout(2*moment), m.Seed.Bytes(m.Size)); err != nil {
			require.ErrorIs(t, err, context.DeadlineExceeded)
			break
		}
		sent = append(sent, m)
		require.Less(t, len(sent), 1000, "the sender was never blocked")
	}
	peer.Expect(sent...)
	t.Works(peer)
}

// A storm cancels calls after random times, about half of them too early.
type storm struct {
	*Side
	random *rand.Rand
	span   time.Duration
}

func newStorm(s *Side, seed int) *storm {
	return &storm{s, rand.New(rand.NewPCG(uint64(seed), 5)), time.Millisecond}
}

// try reports whether the call succeeded.
func (s *storm) try(call func(context.Context) error) bool {
	ctx, cancel := context.WithTimeout(s.Ctx, time.Duration(s.random.Int64N(int64(s.span))))
	defer cancel()
	err := call(ctx)
	if err == nil {
		s.span = max(s.span*2/3, 10*time.Microsecond)
		return true
	}
	require.ErrorIs(s, err, context.DeadlineExceeded)
	s.span = min(s.span*3/2, time.Second)
	return false
}

const stormLimit = 2*mib + 4096

var stormRounds = harness.Scale(300, 60)

// sendInStorm returns the numbers of the messages whose Send succeeded.
var sendInStorm = harness.NewFunc(func(s *Side, _ None) (sent []int) {
	storm := newStorm(s, 1)
	for number := range stormRounds {
		p := numbered(number, stormLimit)
		if storm.try(func(ctx context.Context) error { return s.Conn.Send(ctx, p) }) {
			sent = append(sent, number)
		}
		clear(p)
	}
	s.Send(Message{})
	return sent
})

func messagesSurviveCancelStorm(t *Test) {
	conn, peer := t.Pair(Config{})
	sent := sendInStorm.Start(peer, None{})
	storm := newStorm(t.Side, 2)
	var received []int
	buf := make([]byte, 8+stormLimit)
	for n := -1; n != 0; {
		if !storm.try(func(ctx context.Context) (err error) {
			n, err = conn.Recv(ctx, buf)
			return err
		}) {
			n = -1
			clear(buf[:300*kib]) // a later Recv must not count on what this one left
		} else if n > 0 {
			received = append(received, checkNumbered(t.Side, buf[:n], stormLimit))
		}
	}
	require.Equal(t, sent(), received)
	require.NotEmpty(t, received)
	t.Works(peer)
}

// transfersSurviveCancelStorm reuses each buffer the moment that its call has returned.
func transfersSurviveCancelStorm(t *Test) {
	const workers = 3
	size := harness.Scale(2*mib, 256*kib)
	conn, peer := t.Pair(Config{})
	source, contents := peer.Alloc(size, mr.RemoteRead, 1), Seed(1).Bytes(size)
	var targets []mr.Remote
	for range workers {
		targets = append(targets, peer.Alloc(size, harness.Everything, 2))
	}
	t.Together(workers, func(s *Side, worker int) {
		storm, target, b := newStorm(s, worker), targets[worker], conn.NewBatch()
		memory, back := make([]byte, size), make([]byte, size)
		if worker == 0 {
			memory = s.Alloc(size, mr.Local).Bytes()
		}
		for round := range Seed(stormRounds / workers) {
			buf := memory[:anySize(storm.random, size)]
			if storm.try(func(ctx context.Context) error { return conn.Get(ctx, buf, source) }) {
				harness.Equal(s, contents[:len(buf)], buf)
			}
			round.Fill(buf) // from now on the Get would show, if it wrote late

			b.Reset()
			b.Put(target.Slice(len(buf)/2, size/2), buf[len(buf)/2:])
			b.Put(target, buf[:len(buf)/2])
			put := storm.try([]func(context.Context) error{b.Do, func(ctx context.Context) error { return conn.Put(ctx, target, buf) }}[round%2])
			round.Check(s, buf)
			clear(buf)
			if put { // and an earlier Put would show, if it landed late
				require.NoError(s, conn.Get(s.Ctx, back[:len(buf)], target))
				round.Check(s, back[:len(buf)])
			}
		}
	})
	t.Works(peer)
}
