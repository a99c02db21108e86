//go:build linux

package faults

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/mr"
	"github.com/weft/weft/test/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m.Run) }

type (
	Test    = harness.Test
	Side    = harness.Side
	Seed    = harness.Seed
	Message = harness.Message
	Config  = harness.Config
	None    = harness.None
)

const (
	kib = 1 << 10
	mib = 1 << 20

	// moment is long enough for a call to have started waiting, as a rule.
	moment = 50 * time.Millisecond
)

// rounds picks a count for WEFT_LONG, for an ordinary run, or for an emulated processor.
func rounds(ifLong, ordinary, emulated int) int {
	if harness.Long {
		return ifLong
	}
	return harness.Scale(ordinary, emulated)
}

// patient never gives a silent peer up, so whatever ends a call is something else.
var patient = Config{PeerTimeout: time.Hour}

// keepWorking has the peer's Conn checked over and over, until the result is called.
func keepWorking(s *Side, conn *endpoint.Conn, peer *harness.Peer) (stop func()) {
	whole := peer.Alloc(256*kib, harness.Everything, 0)
	var done atomic.Bool
	var laps atomic.Int64
	ended := harness.Go(func() error {
		defer laps.Store(math.MinInt64)
		out, back := make([]byte, whole.Len()), make([]byte, whole.Len())
		for ; !done.Load(); laps.Add(1) {
			if err := errors.Join(conn.Put(s.Ctx, whole, Seed(laps.Load()).Fill(out)), conn.Get(s.Ctx, back, whole)); err != nil {
				return err
			}
			if !bytes.Equal(out, back) {
				return errors.New("wrong bytes")
			}
			time.Sleep(harness.Scale(5*time.Millisecond, 100*time.Millisecond))
		}
		return nil
	})
	s.Cleanup(func() { done.Store(true) })
	return func() {
		s.Helper()
		before := laps.Load()
		s.Eventually("the bystander has moved on", func() bool { return laps.Load() > before || laps.Load() < 0 })
		done.Store(true)
		require.NoError(s, ended(), "the bystander")
	}
}

// bystander connects one more peer, and returns keepWorking's result for it.
func bystander(s *Side, c Config) (stop func()) {
	conn, peer := s.Pair(c)
	return keepWorking(s, conn, peer)
}

// churn puts and gets Seed(1) on Conn until the region or the peer is gone. It sends an empty message first.
var churn = harness.NewProc(func(s *Side, whole mr.Remote) {
	conn := s.Conn
	s.Together(2, func(s *Side, i int) {
		buf, err := Seed(1).Bytes(whole.Len()), error(nil)
		if i == 0 {
			err = conn.Send(s.Ctx, nil)
		}
		for ; err == nil; i++ {
			if i%2 == 0 {
				err = conn.Put(s.Ctx, whole, buf)
			} else if err = conn.Get(s.Ctx, buf, whole); err == nil {
				Seed(1).Check(s, buf)
			}
		}
		if !errors.Is(err, mr.ErrAccess) && s.Ctx.Err() == nil {
			require.ErrorIs(s, err, endpoint.ErrPeerLost)
		}
	})
})

// awaitPeers waits until the endpoint has just that many.
func awaitPeers(s *Side, n int) {
	s.Helper()
	s.Eventually(fmt.Sprint(n, " peers are left"), func() bool { return s.Endpoint.Stats().Transports[s.Transport].Peers == n })
}

func recvError(ctx context.Context, conn *endpoint.Conn) error {
	_, err := conn.Recv(ctx, nil)
	return err
}

// dialSlowly dials addr through a relay, and calls act whenever the listener has said something
// that the dialer has yet to hear.
func dialSlowly(t *Test, addr string, act func()) {
	paused, resume := make(chan struct{}), make(chan struct{})
	ctx, cancel := context.WithCancel(t.Ctx)
	defer cancel()
	defer close(resume)
	relay := t.Relay(addr, func() {
		select {
		case paused <- struct{}{}:
			<-resume
		case <-ctx.Done():
		}
	})
	dialled := harness.Go(func() (err error) {
		defer cancel()
		t.Conn, err = t.Endpoint.Dial(ctx, relay)
		return err
	})
	for {
		select {
		case <-paused:
			act()
			resume <- struct{}{}
		case <-ctx.Done():
			require.NoError(t, dialled())
			return
		}
	}
}

// sized picks the size that a fault was reported at for WEFT_LONG, and otherwise one that shows it sooner.
func sized[T any](ifLong, ordinary T) T {
	if harness.Long {
		return ifLong
	}
	return ordinary
}
