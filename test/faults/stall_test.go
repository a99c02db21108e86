//go:build linux

package faults

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/mr"
	"github.com/weft/weft/test/internal/harness"
)

var stallTests = []func(*Test){
	cancelledGetLeavesItsBuffer, cancelledRecvLeavesItsBuffer, cancelledSendIsAllOrNothing, latePeerFindsRegionClosed,
	putOutlivesItsSender, badHandlesSpareOtherTraffic, latePeerFindsBufferPutBack,
}

var stallsOnRails = harness.NewNetworkTests(stallTests...)

func TestStalls(t *testing.T) {
	harness.OnHost(t, stallTests...)
	stallsOnRails.On(t, harness.OnlyRails())
}

func TestRDMAStalls(t *testing.T) { harness.OnCards(t, stallTests...) }

var bulk = harness.Scale(32*mib, 6*mib)

// requireKept fails on a lost Conn, unless a card may have had to end it to get memory back.
func requireKept(s *Side, err error) {
	s.Helper()
	if !harness.IsCard(s.Transport) || !errors.Is(err, endpoint.ErrPeerLost) {
		require.NoError(s, err)
	}
}

// awaitByte returns once the library has written to p, which was zero. It must not yield for long.
//
//go:norace
func awaitByte(ctx context.Context, p []byte) {
	for p[0]|p[1]|p[2]|p[3] == 0 && ctx.Err() == nil {
		time.Sleep(20 * time.Microsecond)
	}
}

// interrupt stops the peer once call has begun to fill buf, cancels call, and checks that buf stays
// the caller's when the peer goes on. It returns the outcome of call.
func interrupt(t *Test, peer *harness.Peer, buf []byte, call func(context.Context) error) error {
	const canary Seed = 77
	clear(buf)
	ctx, cancel := context.WithCancel(t.Ctx)
	returned := harness.Go(func() error {
		defer cancel()
		return call(ctx)
	})
	awaitByte(ctx, buf)
	peer.Stop()
	cancel()
	err := t.Promptly(time.Second, returned)
	if err == nil {
		Seed(1).Check(t, buf)
	} else {
		require.ErrorIs(t, err, context.Canceled)
	}
	canary.Fill(buf)
	peer.Continue()
	requireKept(t.Side, t.Conn.Get(t.Ctx, make([]byte, 8), peer.Alloc(8, mr.RemoteRead, 0))) // follows what was under way
	time.Sleep(moment)
	canary.Check(t, buf)
	return err
}

func cancelledGetLeavesItsBuffer(t *Test) {
	defer bystander(t.Side, patient)()
	_, peer := t.Pair(patient)
	whole := peer.Register(bulk, mr.RemoteRead, 1) // so that it is served
	plain, registered := make([]byte, bulk), t.Alloc(bulk, mr.Local).Bytes()
	_ = interrupt(t, peer, plain, func(ctx context.Context) error { return t.Conn.Get(ctx, plain, whole) })

	b := t.Connect(peer).NewBatch()
	for end := bulk; end > 0; end -= 4 * kib { // the first page, and then backwards so that none merge
		at := end % bulk
		b.Get(registered[at:][:4*kib], whole.Slice(at, 4*kib))
	}
	_ = interrupt(t, peer, registered, b.Do)
}

// sendUnlessLost reports whether the message was sent.
var sendUnlessLost = harness.NewFunc(func(s *Side, m Message) bool {
	err := s.Conn.Send(s.Ctx, m.Seed.Bytes(m.Size))
	requireKept(s, err)
	return err == nil
})

func cancelledRecvLeavesItsBuffer(t *Test) {
	_, peer := t.Pair(patient)
	for _, size := range []int{2*mib - kib, bulk} {
		conn, buf := t.Connect(peer), make([]byte, size)
		sent := sendUnlessLost.Start(peer, Message{Size: size, Seed: 1})
		recv := func(ctx context.Context) error {
			_, err := conn.Recv(ctx, buf)
			return err
		}
		if interrupt(t, peer, buf, recv) != nil { // the message is still to be had, or the Conn has failed
			err := recv(t.Ctx)
			if requireKept(t.Side, err); err == nil {
				Seed(1).Check(t, buf)
			}
		}
		sent()
	}
}

// recvAndStop stops its own process in the middle of the first message. It counts those of Seed(1)
// that come before an empty one, or before the connection fails.
var recvAndStop = harness.NewFunc(func(s *Side, size int) (whole int) {
	conn, buf := s.Conn, make([]byte, size)
	go func() {
		awaitByte(s.Ctx, buf)
		_ = unix.Kill(os.Getpid(), unix.SIGSTOP) // the test waits for that
	}()
	for ; ; whole++ {
		n, err := conn.Recv(s.Ctx, buf)
		if n == 0 && (err == nil || errors.Is(err, endpoint.ErrPeerLost)) {
			return whole
		}
		require.NoError(s, err)
		Seed(1).Check(s, buf)
	}
})

func cancelledSendIsAllOrNothing(t *Test) {
	_, peer := t.Pair(patient)
	for _, buf := range [][]byte{make([]byte, 2*mib-kib), make([]byte, bulk), t.Alloc(bulk, mr.RemoteRead).Bytes()} { // the peer may map the last
		conn, size := t.Connect(peer), len(Seed(1).Fill(buf))
		received := recvAndStop.Start(peer, size)
		ctx, cancel := context.WithCancel(t.Ctx)
		returned := harness.Go(func() error { return conn.Send(ctx, buf) })
		peer.AwaitStop()
		cancel()
		sendErr := t.Promptly(time.Second, returned)
		Seed(2).Fill(buf)
		peer.Continue()

		endErr := conn.Send(t.Ctx, nil)
		switch arrived := received(); {
		case endErr != nil: // the message may have got there, but only whole
			requireKept(t.Side, endErr)
		case sendErr == nil:
			require.Equal(t, 1, arrived)
		case harness.MayStillArrive(t.Transport, sendErr):
			require.LessOrEqual(t, arrived, 1)
		default:
			require.ErrorIs(t, sendErr, context.Canceled)
			require.Zero(t, arrived)
		}
	}
}

func latePeerFindsRegionClosed(t *Test) {
	defer bystander(t.Side, patient)()
	_, peer := t.Pair(patient)
	buf := Seed(1).Bytes(bulk / 4)
	region := t.Register(buf, harness.Everything)
	refused := churn.Start(peer, region.Remote())
	t.Expect(Message{})
	time.Sleep(moment)
	peer.Stop()
	require.NoError(t, t.Promptly(time.Second, region.Close))
	Seed(2).Fill(buf)
	t.Register(buf, harness.Everything) // it now belongs to another request
	peer.Continue()
	refused()

	t.Connect(peer)
	churn.On(peer, region.Remote())
	Seed(2).Check(t, buf)
}

// The peer is stopped in its transfers, and then goes on or dies. It must neither see nor spoil the next user's bytes.
func latePeerFindsBufferPutBack(t *Test) {
	_, peer := t.Pair(patient)
	size := bulk / 2
	pool, err := t.Endpoint.NewPool(size, harness.Everything)
	require.NoError(t, err)
	for _, dies := range []bool{false, true} {
		buffer, err := pool.Get(t.Ctx, size)
		require.NoError(t, err)
		Seed(1).Fill(buffer.Bytes())
		refused := churn.Start(peer, buffer.Remote())
		t.Expect(Message{})
		time.Sleep(moment)
		peer.Stop()
		require.NoError(t, t.Promptly(0, func() error { return pool.Put(buffer) }))

		var next mr.Buffer
		filled := harness.Go(func() (err error) {
			if next, err = pool.Get(t.Ctx, size); err == nil {
				Seed(2).Fill(next.Bytes())
			}
			return err
		})
		time.Sleep(moment)
		if dies {
			peer.Kill()
		} else {
			peer.Continue()
			refused()
			t.Works(peer)
		}
		require.NoError(t, t.Promptly(time.Second, filled))
		Seed(2).Check(t, next.Bytes())
		require.NoError(t, pool.Put(next))
	}
	require.NoError(t, pool.Close())
}

var putAndStop = harness.NewProc(func(s *Side, whole mr.Remote) {
	require.NoError(s, s.Conn.Put(s.Ctx, whole, Seed(1).Bytes(whole.Len())))
	require.NoError(s, unix.Kill(os.Getpid(), unix.SIGSTOP))
})

// putOutlivesItsSender would show a Put that returned with bytes still queued at its end.
func putOutlivesItsSender(t *Test) {
	_, peer := t.Pair(patient)
	for _, size := range []int{8, 100 * kib, bulk / 4} {
		region := t.Alloc(size, mr.RemoteWrite)
		done := putAndStop.Start(peer, region.Remote())
		peer.AwaitStop()
		Seed(1).Check(t, region.Bytes())
		peer.Continue()
		done()
	}
}

func badHandlesSpareOtherTraffic(t *Test) {
	const size = 128 * kib
	conn, peer := t.Pair(Config{})
	defer keepWorking(t.Side, conn, peer)()
	open, readOnly, closed := peer.Alloc(size, harness.Everything, 1), peer.Alloc(size, mr.RemoteRead, 1), peer.Register(size, harness.Everything, 1)
	buf := Seed(1).Bytes(size)
	require.NoError(t, conn.Put(t.Ctx, closed, buf))
	peer.CloseRegion(closed)
	for range 20 {
		for _, bad := range []mr.Remote{open.Slice(1, size), open.Slice(1, size-1), readOnly, closed} {
			require.ErrorIs(t, conn.Put(t.Ctx, bad, Seed(2).Fill(buf)), mr.ErrAccess)
		}
		time.Sleep(time.Millisecond)
	}
	for _, whole := range []mr.Remote{open, readOnly, closed} {
		peer.Holds(whole, Seed(1).Fill(buf))
	}
}
