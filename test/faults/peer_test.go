//go:build linux

package faults

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/mr"
	"github.com/weft/weft/test/internal/harness"
)

var peerTests = []func(*Test){
	deadPeerFailsEveryCall, restartedPeerIsAnother, idlePeerIsNotLost, frozenPeerStallsNobody, closeSaysWhatDidNotArrive,
	killedClientsSpareTheServer, floodIsHeldBack,
}

func TestPeers(t *testing.T)     { harness.OnHost(t, peerTests...) }
func TestRDMAPeers(t *testing.T) { harness.OnCards(t, peerTests...) }

// everyCallIsLost starts calls that the peer cannot finish. The result waits for them to fail.
func everyCallIsLost(s *Side, conn *endpoint.Conn, whole mr.Remote) (wait func() error) {
	return harness.Go(func() error {
		for op, err := range harness.EveryCall(s.Ctx, conn, whole) {
			if !errors.Is(err, endpoint.ErrPeerLost) || errors.Is(err, io.EOF) {
				return fmt.Errorf("%s gave %v", op, err)
			}
		}
		return nil
	})
}

func deadPeerFailsEveryCall(t *Test) {
	conn, peer := t.Pair(patient)
	whole := peer.Alloc(kib, harness.Everything, 1)
	peer.Stop()
	waiting := everyCallIsLost(t.Side, conn, whole)
	time.Sleep(moment)
	peer.Kill()
	require.NoError(t, t.Promptly(time.Second, waiting))
	require.NoError(t, t.Promptly(0, everyCallIsLost(t.Side, conn, whole)))
	awaitPeers(t.Side, 0)
	require.EqualValues(t, 1, t.Endpoint.Stats().Transports[t.Transport].Lost)
}

var listenAt = harness.NewProc(func(s *Side, addr string) {
	s.Eventually("the port is free", func() bool { // another test's connection may have got it meanwhile
		s.Listener, _ = s.Endpoint.Listen(addr)
		return s.Listener != nil
	})
})

func restartedPeerIsAnother(t *Test) {
	old, peer := t.Pair(Config{})
	addr, stale := peer.Listen(), peer.Alloc(128*kib, harness.Everything, 1)
	buf := Seed(2).Bytes(stale.Len())
	require.NoError(t, old.Put(t.Ctx, stale, buf))
	successor := t.Spawn(harness.Process{})
	successor.Open(Config{})
	peer.Kill()
	listenAt.On(successor, addr)
	awaitPeers(t.Side, 0) // until then a Put into a mapping succeeds

	conn, fresh := t.Connect(successor), successor.Alloc(stale.Len(), harness.Everything, 1)
	require.ErrorIs(t, conn.Put(t.Ctx, stale, buf), mr.ErrAccess)
	require.ErrorIs(t, conn.Get(t.Ctx, buf, stale), mr.ErrAccess)
	require.ErrorIs(t, old.Put(t.Ctx, stale, buf), endpoint.ErrPeerLost)
	successor.Holds(fresh, Seed(1).Fill(buf))
	t.Works(successor)
}

// idlePeerIsNotLost has a peer whose program calls nothing, and whose own timeout is far longer.
func idlePeerIsNotLost(t *Test) {
	t.Open(harness.Impatient)
	conn, peer := t.Pair(patient)
	require.ErrorIs(t, recvError(t.Timeout(harness.Impatient.PeerTimeout*3/2), conn), context.DeadlineExceeded)
	t.Works(peer)
}

func frozenPeerStallsNobody(t *Test) {
	timeout := harness.Impatient.PeerTimeout
	defer bystander(t.Side, harness.Impatient)()
	conn, peer := t.Pair(harness.Impatient)
	whole, buf := peer.Alloc(8*mib, harness.Everything, 1), Seed(2).Bytes(8*mib)

	peer.Stop()
	put := harness.Go(func() error { return conn.Put(t.Ctx, whole, buf) })
	time.Sleep(timeout / 4)
	peer.Continue()
	require.NoError(t, put(), "a short pause is survived")
	peer.Holds(whole, buf)

	whole = peer.Alloc(8*mib, harness.Everything, 1) // a card or a mapping could reach the first without its owner
	peer.Stop()
	stopped := time.Now()
	put = harness.Go(func() error { return conn.Put(t.Ctx, whole, buf) })
	require.NoError(t, t.Promptly(timeout, everyCallIsLost(t.Side, conn, whole)))
	require.Greater(t, time.Since(stopped), timeout/2)
	require.ErrorIs(t, put(), endpoint.ErrPeerLost)
	peer.Continue()
	drainUntilLost.On(peer, None{})
}

// drainUntilLost fails if the connection seems to end in good order.
var drainUntilLost = harness.NewStep(func(s *Side) {
	var err error
	for buf := make([]byte, 5*mib); err == nil; {
		_, err = s.Conn.Recv(s.Ctx, buf)
	}
	require.ErrorIs(s, err, endpoint.ErrPeerLost)
	require.NotErrorIs(s, err, io.EOF)
})

func closeSaysWhatDidNotArrive(t *Test) {
	conn, peer := t.Pair(harness.Impatient)
	peer.Stop()
	if harness.SendsToStoppedPeer(t.Transport) {
		t.Send(Message{Size: kib})
	} else {
		require.ErrorContains(t, conn.Send(t.Timeout(moment), make([]byte, kib)), "may still arrive")
	}
	require.ErrorContains(t, t.Promptly(harness.Impatient.PeerTimeout, conn.Close), "may not have arrived")
	peer.Continue()
	drainUntilLost.On(peer, None{})
}

func killedClientsSpareTheServer(t *Test) {
	defer bystander(t.Side, Config{})()
	whole := t.Alloc(bulk/2, harness.Everything)
	Seed(1).Fill(whole.Bytes())
	addr := t.Listen()
	random := rand.New(rand.NewPCG(1, 1))
	victims := rounds(200, 5, 2)
	for range victims {
		victim := t.Spawn(harness.Process{})
		victim.Open(Config{})
		victim.Dial(addr)
		conn := t.Accept()
		churn.Start(victim, whole.Remote())
		t.Expect(Message{})
		time.Sleep(time.Duration(random.Int64N(int64(moment))))
		victim.Kill()
		require.ErrorIs(t, t.Promptly(time.Second, func() error { return recvError(t.Ctx, conn) }), endpoint.ErrPeerLost)
	}
	awaitPeers(t.Side, 1)
	require.EqualValues(t, victims, t.Endpoint.Stats().Transports[t.Transport].Lost)
	Seed(1).Check(t, whole.Bytes())
	require.NoError(t, t.Promptly(0, whole.Close))
}

const floodSenders = 4

// The flood is what each sender offers: tiny messages or large ones, each with its number.
type flood struct{ Size, Count int }

var drainFlood = harness.NewProc(func(s *Side, f flood) {
	s.Together(floodSenders, func(s *Side, _ int) {
		conn, err := s.Listener.Accept(s.Ctx)
		require.NoError(s, err)
		buf := make([]byte, f.Size)
		for want := range uint64(f.Count) {
			if n, err := conn.Recv(s.Ctx, buf); n != f.Size || err != nil || binary.LittleEndian.Uint64(buf) != want {
				require.FailNow(s, "wrong message", "number %d has %d bytes and starts with %v: %v", want, n, buf[:8], err)
			}
		}
	})
})

func floodIsHeldBack(t *Test) {
	t.Open(Config{})
	for _, f := range []flood{{8, rounds(1_000_000, 80_000, 80_000)}, {64 * kib, rounds(10_000, 600, 80)}} {
		receiver := t.Spawn(harness.Process{Fresh: true})
		receiver.Open(Config{})
		var conns []*endpoint.Conn
		for range floodSenders {
			conns = append(conns, t.Dial(receiver.Listen()))
		}
		before := receiver.Resident()
		var sent atomic.Int64
		var senders []func() error
		for _, conn := range conns {
			senders = append(senders, harness.Go(func() (err error) {
				buf, sender := make([]byte, f.Size), conn.NewSender()
				for i := 0; i < f.Count && err == nil; i++ {
					binary.LittleEndian.PutUint64(buf, uint64(i))
					err = sender.Send(t.Ctx, buf)
					sent.Add(1)
				}
				return errors.Join(err, sender.Flush(t.Ctx))
			}))
		}
		for last := int64(-1); last != sent.Load(); time.Sleep(4 * moment) {
			last = sent.Load()
		}
		require.Less(t, sent.Load(), int64(floodSenders*f.Count), "the senders must block")
		if !harness.Instrumented {
			require.Less(t, receiver.Resident()-before, floodSenders*20*mib, "messages of %d bytes", f.Size)
		}
		drainFlood.On(receiver, f)
		for _, sender := range senders {
			require.NoError(t, sender())
		}
	}
}
