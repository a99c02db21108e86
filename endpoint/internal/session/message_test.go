package session

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/endpoint/internal/wire"
	"github.com/weft/weft/internal/registry"
)

var (
	untagged = Match{Class: wire.Untagged}
	anyTag   = Match{Class: wire.Tagged, Ignore: ^uint64(0)}
)

func soon(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// Both sides give up at random moments. Exactly the sends that reported success arrive, whole and in order.
func TestCancelledCallsLoseAndDoubleNothing(t *testing.T) {
	eachShape(t, func(t *testing.T, a, b side) {
		source := noise(1, 3<<20)
		var sent, got [][2]int // tag and size
		var sender sync.WaitGroup
		sender.Go(func() {
			r := rand.New(rand.NewPCG(1, 2))
			for tag := range 300 {
				p := bytes.Clone(source[tag:][:anySize(r)])
				_, err := a.Send(soon(t, time.Duration(r.IntN(3000))*time.Microsecond), wire.Tagged, uint64(tag), p)
				if clear(p); err == nil {
					sent = append(sent, [2]int{tag, len(p)})
				} else {
					assert.ErrorIs(t, err, context.DeadlineExceeded)
				}
			}
			assert.NoError(t, a.Close())
		})
		r, p := rand.New(rand.NewPCG(3, 4)), make([]byte, 3<<20)
		for {
			n, tag, err := b.Recv(soon(t, time.Duration(r.IntN(1500))*time.Microsecond), anyTag, p)
			if err == io.EOF {
				break
			}
			if err != nil {
				require.ErrorIs(t, err, context.DeadlineExceeded)
				continue
			}
			require.True(t, bytes.Equal(source[tag:][:n], p[:n]), "message %d of %d bytes", tag, n)
			got = append(got, [2]int{int(tag), n})
		}
		sender.Wait()
		require.NotEmpty(t, got)
		require.Equal(t, sent, got)
	})
}

func TestSmallSendsNeedNoPeer(t *testing.T) {
	eachShape(t, func(t *testing.T, a, b side) {
		// The receiver is left owing as much credit as it may.
		owed := make([]byte, creditLag-messageCost-1)
		go func() { _, _ = a.Send(t.Context(), wire.Untagged, 0, owed) }() // Recv reports a failure
		_, _, err := b.Recv(soon(t, time.Minute), untagged, make([]byte, len(owed)))
		require.NoError(t, err)

		b.pipe.freeze(true)
		for i := range 64 << 10 {
			_, err := a.Send(soon(t, time.Minute), wire.Untagged, 0, []byte{byte(i)})
			require.NoError(t, err)
		}
		b.pipe.freeze(false)
		for i, p := 0, make([]byte, 1); i < 64<<10; i++ {
			if _, _, err := b.Recv(t.Context(), untagged, p); err != nil || p[0] != byte(i) {
				require.Failf(t, "wrong message", "%d is %d, %v", i, p[0], err)
			}
		}
	})
}

func TestReceiverOfALaterTagIsNotDeadlocked(t *testing.T) {
	for name, size := range map[string]int{"eager": 100 << 10, "offered": 3 << 20} {
		t.Run(name, func(t *testing.T) {
			a, b := connect(t, shapes["tails"], time.Second)
			early, p := noise(2, size), make([]byte, size)
			run := func(total int) (err error) {
				count := total / size
				var sender sync.WaitGroup
				defer sender.Wait()
				sender.Go(func() {
					for i := range count + 1 {
						_, err := a.Send(t.Context(), wire.Tagged, uint64(i/count), early)
						assert.NoError(t, err)
					}
				})
				_, _, err = b.Recv(t.Context(), Match{Class: wire.Tagged, Tag: 1}, p)
				for range count {
					_, _, err := b.Recv(t.Context(), Match{Class: wire.Tagged}, p)
					require.NoError(t, err)
					require.True(t, bytes.Equal(early, p))
				}
				if err != nil {
					_, _, err := b.Recv(t.Context(), Match{Class: wire.Tagged, Tag: 1}, p)
					require.NoError(t, err)
				}
				return err
			}
			err := run(7 << 20)
			require.NoError(t, err, "these fit in the store")
			err = run(20 << 20)
			require.ErrorIs(t, err, ErrUnmatched)
		})
	}
}

func TestShortBufferKeepsTheMessage(t *testing.T) {
	eachShape(t, func(t *testing.T, a, b side) {
		for _, size := range []int{10, 100 << 10, 3 << 20} {
			want := noise(3, size)
			go func() { _, _ = a.Send(t.Context(), wire.Untagged, 0, want) }()
			n, _, err := b.Recv(t.Context(), untagged, make([]byte, size-1))
			require.ErrorIs(t, err, io.ErrShortBuffer)
			require.Equal(t, size, n)
			p := make([]byte, n)
			_, _, err = b.Recv(t.Context(), untagged, p)
			require.NoError(t, err)
			require.True(t, bytes.Equal(want, p))
		}
	})
}

func TestPackedMessagesLeaveWithNoFurtherCall(t *testing.T) {
	eachShape(t, func(t *testing.T, a, b side) {
		for round := range 200 {
			for range 1 + round%7 {
				_, err := a.Send(t.Context(), wire.Untagged, 0, []byte("x"))
				require.NoError(t, err)
			}
			for range 1 + round%7 { // a heartbeat would take a second
				_, _, err := b.Recv(soon(t, 900*time.Millisecond), untagged, make([]byte, 1))
				require.NoError(t, err)
			}
		}
	})
}

func TestCloseThatTimesOutIsNoEOF(t *testing.T) {
	a, b := connect(t, shapes["large frames"], 200*time.Millisecond)
	b.mu.Lock() // stops it whole, its clock too
	_, err := a.Send(t.Context(), wire.Untagged, 0, []byte("last"))
	require.NoError(t, err)
	err = a.Close()
	b.mu.Unlock()
	require.ErrorIs(t, err, ErrPeerLost)
	require.NoError(t, a.Close())

	p := make([]byte, 8)
	n, _, err := b.Recv(t.Context(), untagged, p)
	require.NoError(t, err)
	require.Equal(t, "last", string(p[:n]))
	_, _, err = b.Recv(t.Context(), untagged, p)
	require.ErrorIs(t, err, ErrPeerLost)
	require.NotErrorIs(t, err, io.EOF)
}

func TestBothSidesCloseAtOnce(t *testing.T) {
	for range 200 {
		a, b := connect(t, shapes["tails"], time.Minute)
		var both sync.WaitGroup
		for _, s := range []side{a, b} {
			both.Go(func() {
				_, _, err := s.Recv(t.Context(), anyTag, nil)
				assert.True(t, err == io.EOF || err == net.ErrClosed, "%v", err)
			})
			both.Go(func() { assert.NoError(t, s.Close()) })
		}
		both.Wait()
	}
}

// A card drops what it has not sent when it is closed, so Bye needs its time.
func TestLateHeartbeatDoesNotCutByeShort(t *testing.T) {
	link, far := newPipes(shapes["tails"])
	s := start(t, link, registry.NewTable(), 1, time.Minute)
	closed := make(chan error)
	go func() { closed <- s.Close() }()
	s.eventually(t, func() bool { return s.closing })
	began := time.Now()
	link.locked(func() {
		link.inbound = append(link.inbound, packet{frame: wire.Append(nil, wire.FinAck, nil, nil)})
		link.notify()
	})
	s.eventually(t, func() bool { return s.finAcked })
	s.tick()
	require.True(t, s.Stats().Rails[0].Up || time.Since(began) >= lingerTimeout)
	require.NoError(t, far.Close())
	require.NoError(t, <-closed)
}

func TestCreditRidesInFrontOfAReply(t *testing.T) {
	a, b := connect(t, shapes["large frames"], time.Minute)
	go func() { _, _ = a.Send(t.Context(), wire.Untagged, 0, make([]byte, creditStep)) }() // Recv reports a failure
	_, _, err := b.Recv(soon(t, time.Minute), untagged, make([]byte, creditStep))
	require.NoError(t, err)

	a.pipe.freeze(true)
	_, err = b.Send(t.Context(), wire.Untagged, 0, []byte("reply"))
	require.NoError(t, err)
	var sent []byte
	a.pipe.locked(func() {
		for _, packet := range a.pipe.inbound {
			sent = append(sent, packet.frame...)
		}
	})
	var limit uint64
	for r := new(wire.Record); r.Kind != wire.Untagged; {
		sent, err = r.Parse(sent)
		if require.NoError(t, err); r.Kind == wire.Credit {
			limit = r.Args[0]
		}
	}
	require.Equal(t, creditWindow+cost(creditStep), limit)
}
