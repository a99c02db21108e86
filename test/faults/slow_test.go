//go:build linux

package faults

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/mr"
	"github.com/weft/weft/test/internal/harness"
)

var (
	slowTests  = harness.NewNetworkTests(sharedSlowLinkLosesNobody, timeoutSparesOtherCalls, readDeadlinesLoseNothing, lossyLinkWorks)
	fullTests  = harness.NewNetworkTests(failedSendsNeverArrive)
	pauseTests = harness.NewNetworkTests(timeoutOutlastedByPause, trickleDoesNotHideStoppedPeer)
)

func TestSlowLinks(t *testing.T) { slowTests.On(t, harness.AndTLS(acrossHosts())) }

func TestPauses(t *testing.T) {
	pauseTests.On(t, harness.HostTransportsAndRails())
	fullTests.On(t, harness.AndTLS(harness.Only("shm", "socket")))
}

var expectOnEach = harness.NewProc(func(s *Side, sizes []int) {
	s.Together(len(sizes), func(s *Side, _ int) {
		conn, err := s.Listener.Accept(s.Ctx)
		require.NoError(s, err)
		got, err := conn.RecvAppend(s.Ctx, nil)
		require.NoError(s, err)
		require.Contains(s, sizes, len(got))
		Seed(1).Check(s, got)
	})
})

// Each transfer takes longer than PeerTimeout, and so would any one large record of it.
func sharedSlowLinkLosesNobody(t *Test) {
	config, size := sized(Config{}, harness.Impatient), sized(2*mib, 512*kib)
	conns := make([]*endpoint.Conn, sized(40, 3))
	t.Open(config)
	peer := newReceiver(t, config)
	whole := peer.Alloc(size, harness.Everything, 1)
	dialAll(t.Side, peer.Listen(), conns)
	sizes := make([]int, len(conns))
	for i := 2; i < len(conns); i += 3 {
		sizes[i] = size
	}
	expected, start := expectOnEach.Start(peer, sizes), time.Now()
	t.Shape(harness.Link{Kilobits: sized(20_000, 3000)})
	t.Together(len(conns), func(s *Side, i int) {
		buf := Seed(1).Bytes(size)
		switch i % 3 {
		case 0:
			clear(buf)
			require.NoError(s, conns[i].Get(s.Ctx, buf, whole))
			Seed(1).Check(s, buf)
		case 1:
			require.NoError(s, conns[i].Put(s.Ctx, whole, buf))
		}
		require.NoError(s, conns[i].Send(s.Ctx, buf[:sizes[i]]))
	})
	expected()
	for _, conn := range conns {
		for _, rail := range conn.Path().Rails {
			require.True(t, rail.Failures == 0 || harness.Long, rail.Reason) // among forty, TCP itself may starve a rail for a while
		}
	}
	t.Logf("%d transfers of %d KiB took %v", len(conns), size/kib, time.Since(start))
}

// beside runs script while FetchAdds share its connection.
func beside(t *Test, peer *harness.Peer, script func()) {
	counter := peer.Alloc(8, harness.Everything, 0)
	ctx, cancel := context.WithCancel(t.Ctx)
	defer cancel()
	added := harness.Go(func() (err error) {
		for ; err == nil && ctx.Err() == nil; time.Sleep(time.Millisecond) {
			_, err = t.Conn.FetchAdd(t.Ctx, counter, 1)
		}
		return err
	})
	script()
	cancel()
	require.NoError(t, added())
}

func timeoutSparesOtherCalls(t *Test) {
	conn, peer := t.Pair(Config{})
	whole, buf := peer.Alloc(4*mib, harness.Everything, 0), Seed(1).Bytes(4*mib)
	t.Shape(harness.Link{Kilobits: 10_000})
	beside(t, peer, func() {
		put := func() error { return conn.Put(t.Timeout(50*time.Millisecond), whole, buf) }
		require.ErrorIs(t, t.Promptly(0, put), context.DeadlineExceeded)
	})
	t.Shape(harness.Link{})
	require.NoError(t, conn.Put(t.Ctx, whole, Seed(2).Fill(buf)))
	t.Works(peer)
	peer.Holds(whole, buf) // nothing of the cancelled Put came later
}

func timeoutOutlastedByPause(t *Test) {
	conn, peer := t.Pair(Config{})
	whole, buf := peer.Register(16*mib, mr.RemoteRead, 1), make([]byte, 16*mib)
	for range sized(12, 1) {
		clear(buf)
		beside(t, peer, func() {
			ctx, cancel := context.WithCancel(t.Ctx)
			got := harness.Go(func() (err error) {
				for err == nil {
					err = conn.Get(ctx, buf, whole)
				}
				return err
			})
			awaitByte(ctx, buf)
			peer.Stop()
			cancel()
			require.ErrorIs(t, t.Promptly(0, got), context.Canceled)
			Seed(2).Fill(buf)
			time.Sleep(1200 * time.Millisecond)
			peer.Continue()
		})
		t.Works(peer)
		Seed(2).Check(t, buf)
	}
}

func readDeadlinesLoseNothing(t *Test) {
	t.Open(Config{})
	writer := newReceiver(t, Config{})
	stream, f := t.DialStream(writer.ListenStream()), farewell{lastClose, sized(2*mib, 270*kib), 1}
	writer.AcceptStream()
	t.Shape(harness.Link{Kilobits: 1000})
	said := sayFarewell.Start(writer, f)
	var got []byte
	for buf, err := make([]byte, mib), error(nil); !errors.Is(err, io.EOF); {
		require.NoError(t, stream.SetReadDeadline(time.Now().Add(100*time.Millisecond)))
		var n int
		if n, err = stream.Read(buf); err != nil && !errors.Is(err, io.EOF) {
			require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		}
		got = append(got, buf[:n]...)
		clear(buf)
	}
	said()
	harness.Equal(t, Seed(1).Bytes(f.Size), got)
}

func lossyLinkWorks(t *Test) {
	_, peer := t.Pair(Config{})
	t.Shape(harness.Link{Kilobits: 200_000, LossPercent: 2})
	for range sized(30, 2) {
		t.Works(peer)
	}
}

// The stopped peer's kernel goes on taking small messages, which shows nothing of its process.
func trickleDoesNotHideStoppedPeer(t *Test) {
	conn, peer := t.Pair(harness.Impatient)
	peer.Stop()
	require.ErrorIs(t, t.Promptly(harness.Impatient.PeerTimeout, func() (err error) {
		for ; err == nil; time.Sleep(2 * time.Millisecond) {
			err = conn.Send(t.Ctx, nil)
		}
		return err
	}), endpoint.ErrPeerLost)
}

var collectNumbers = harness.NewFunc(func(s *Side, _ None) (numbers []uint64) {
	for buf := []byte(nil); ; {
		var err error
		buf, err = s.Conn.RecvAppend(s.Ctx, buf[:0])
		if require.NoError(s, err); len(buf) == 0 {
			return numbers
		}
		numbers = append(numbers, binary.LittleEndian.Uint64(buf))
	}
})

// Many senders share frames, so the link fills in the middle of one.
func failedSendsNeverArrive(t *Test) {
	conn, peer := t.Pair(patient)
	for _, size := range []int{900, 20 * kib, 100 * kib, 700 * kib} {
		var mu sync.Mutex
		var sent, unsure []uint64
		peer.Stop()
		t.Together(32, func(s *Side, sender int) {
			buf := make([]byte, size)
			for number, failures := uint64(sender)<<32, 0; failures < 2; number++ {
				binary.LittleEndian.PutUint64(buf, number)
				if err := conn.Send(s.Timeout(moment), buf); err != nil {
					require.ErrorIs(s, err, context.DeadlineExceeded)
					if failures++; t.Variant.Wrapped && strings.Contains(err.Error(), "may still arrive") {
						mu.Lock()
						unsure = append(unsure, number)
						mu.Unlock()
					}
					continue
				}
				mu.Lock()
				sent = append(sent, number)
				mu.Unlock()
			}
		})
		peer.Continue()
		arrived := collectNumbers.Start(peer, None{})
		t.Send(Message{})
		got := slices.DeleteFunc(arrived(), func(number uint64) bool { return slices.Contains(unsure, number) })
		slices.Sort(got)
		slices.Sort(sent)
		require.True(t, slices.Equal(sent, got), "%d messages of %d bytes were sent, and %d arrived", len(sent), size, len(got))
	}
}
