package tcp

import (
	"context"
	"errors"
	"net"
	"os"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/internal/rdmatest"
	"github.com/weft/weft/mr"
	"github.com/weft/weft/test/internal/harness"
)

// capped is slow enough for more flows to pay on a loaded machine too.
var capped = harness.Wire{RoundTrip: 2 * time.Millisecond, FlowMegabits: 200}

const regionSize = 8 * mib

func TestFlows(t *testing.T) {
	harness.On(t, sockets(), flowsCarryCheckedLoadAndClose, cancellingSparesTheConn)
	harness.On(t, harness.Only("socket"), brokenFlowsLoseNothing, silentFlowsLoseNothing, refusedFlowsLeaveTheFirst, closedRegionIsOutOfReach, killedPeerIsLost)
}

var countFlows = harness.NewFunc(func(s *Side, _ None) int { return s.Conn.Path().Flows })

// putAndGet checks that the region keeps what is put there.
func putAndGet(s *Side, whole mr.Remote, seed Seed) {
	buf := seed.Bytes(whole.Len())
	require.NoError(s, s.Conn.Put(s.Ctx, whole, buf))
	clear(buf)
	require.NoError(s, s.Conn.Get(s.Ctx, buf, whole))
	seed.Check(s, buf)
}

var (
	putAndGetOnce = harness.NewProc(func(s *Side, whole mr.Remote) { putAndGet(s, whole, 1) })

	putUntilFlowsOpen = harness.NewProc(func(s *Side, whole mr.Remote) {
		buf := Seed(1).Bytes(whole.Len())
		s.Eventually("several flows are open", func() bool {
			require.NoError(s, s.Conn.Put(s.Ctx, whole, buf))
			return s.Conn.Path().Flows > 2
		})
	})
)

// openFlows returns the region of to's that it has used.
func openFlows(from, to *Peer) mr.Remote {
	whole := to.Register(regionSize, harness.Everything, 0)
	putUntilFlowsOpen.On(from, whole)
	return whole
}

// mixedLoad keeps Puts, Gets, batches and atomics going, each on a region of its own, until flows have been open for some rounds.
var mixedLoad = harness.NewProc(func(s *Side, regions [3]mr.Remote) {
	ctx, cancel := context.WithCancel(s.Ctx)
	s.Together(len(regions), func(s *Side, i int) {
		defer cancel()
		for round, withFlows := 0, 0; ctx.Err() == nil && withFlows < 2; round++ {
			switch whole := regions[i]; i {
			case 0:
				if putAndGet(s, whole, Seed(round)); s.Conn.Path().Flows > 2 {
					withFlows++
				}
			case 1:
				out, back, batch := Seed(round).Bytes(whole.Len()), make([]byte, whole.Len()), s.Conn.NewBatch()
				for at := 0; at < len(out); at += 16 * kib {
					batch.Put(whole.Slice(at, 16*kib), out[at:at+16*kib])
				}
				require.NoError(s, batch.Do(s.Ctx))
				require.NoError(s, s.Conn.Get(s.Ctx, back, whole))
				harness.Equal(s, out, back)
			default:
				_, err := s.Conn.FetchAdd(s.Ctx, whole, 1)
				require.NoError(s, err)
			}
		}
	})
})

func flowsCarryCheckedLoadAndClose(t *Test) {
	dialer, listener := connect(t.T, t.Side, capped, harness.Config{})
	ends := [...]*Peer{dialer, listener}
	idle := [...]int{len(socketsOf(t.Side, dialer.Pid())), len(socketsOf(t.Side, listener.Pid()))}
	t.Together(2, func(_ *Side, i int) {
		to := ends[1-i]
		mixedLoad.On(ends[i], [...]mr.Remote{to.Alloc(regionSize, harness.Everything, 0), to.Register(2*mib, harness.Everything, 0), to.Alloc(8, harness.Everything, 0)})
	})
	for i, end := range ends {
		t.Eventually("idle flows have closed", func() bool { return countFlows.On(end, None{}) == 0 && len(socketsOf(t.Side, end.Pid())) == idle[i] })
		require.EqualValues(t, 1, end.Stats().Transports["socket"].Peers)
	}
	dialer.CloseConn()
}

func socketsOf(s *Side, pid int) (fds []int) {
	folder := "/proc/" + strconv.Itoa(pid) + "/fd/"
	entries, err := os.ReadDir(folder)
	require.NoError(s, err)
	for _, entry := range entries {
		var stat unix.Stat_t
		if fd, _ := strconv.Atoi(entry.Name()); unix.Stat(folder+entry.Name(), &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFSOCK {
			fds = append(fds, fd)
		}
	}
	return fds
}

var cancelBesideStoppedPeer = harness.NewProc(func(s *Side, whole mr.Remote) {
	buf := Seed(2).Bytes(whole.Len())
	require.Positive(s, s.Conn.Path().Flows)
	require.ErrorIs(s, s.Promptly(0, func() error { return s.Conn.Get(s.Timeout(20*time.Millisecond), buf, whole) }), context.DeadlineExceeded)
	require.ErrorIs(s, s.Promptly(0, func() error { return s.Conn.Put(s.Timeout(20*time.Millisecond), whole, buf) }), context.DeadlineExceeded)
	require.NoError(s, s.Promptly(0, func() error { return s.Conn.Send(s.Ctx, Seed(3).Bytes(100)) }))
})

// receiveAndOverwrite shows any part of a cancelled Put that lands after the message that followed it.
var receiveAndOverwrite = harness.NewProc(func(s *Side, whole mr.Remote) {
	s.Expect(harness.Message{Size: 100, Seed: 3})
	Seed(4).Fill(s.Region(whole).Bytes())
	time.Sleep(200 * time.Millisecond)
})

func cancellingSparesTheConn(t *Test) {
	dialer, listener := connect(t.T, t.Side, capped, harness.Config{})
	whole := openFlows(dialer, listener)
	listener.Stop()
	cancelBesideStoppedPeer.On(dialer, whole)
	listener.Continue()
	receiveAndOverwrite.On(listener, whole)
	listener.Holds(whole, Seed(4).Bytes(regionSize))
	putAndGetOnce.On(dialer, whole)
}

// shutDownFlow reports whether the dialer had a further connection to break.
func shutDownFlow(s *Side) bool {
	first := s.Stream.LocalAddr().(*net.TCPAddr).Port
	return slices.ContainsFunc(socketsOf(s, os.Getpid()), func(fd int) bool {
		addr, _ := unix.Getsockname(fd) // it may have been closed since
		inet, ok := addr.(*unix.SockaddrInet4)
		return ok && inet.Port != first && unix.Shutdown(fd, unix.SHUT_RDWR) == nil
	})
}

var breakFlowUnderLoad = harness.NewProc(func(s *Side, whole mr.Remote) {
	var broken atomic.Bool
	s.Together(2, func(s *Side, i int) {
		if i == 0 {
			defer broken.Store(true)
			s.Eventually("a flow has been broken", func() bool { return s.Conn.Path().Flows > 2 && shutDownFlow(s) })
		}
		for round := 0; i == 1 && !broken.Load(); round++ {
			putAndGet(s, whole, Seed(round))
		}
	})
	putAndGet(s, whole, 1)
})

func brokenFlowsLoseNothing(t *Test) {
	dialer, listener := connect(t.T, t.Side, capped, harness.Config{})
	breakFlowUnderLoad.On(dialer, listener.Alloc(regionSize, harness.Everything, 0))
}

var dropAllButFirst = harness.NewStep(func(s *Side) {
	rdmatest.Run(s, "nft add table ip weft; add chain ip weft input { type filter hook input priority 0; }; add rule ip weft input tcp dport != %d drop",
		s.Stream.LocalAddr().(*net.TCPAddr).Port)
})

func silentFlowsLoseNothing(t *Test) {
	dialer, listener := connect(t.T, t.Side, capped, harness.Impatient)
	whole := openFlows(dialer, listener)
	dropAllButFirst.On(dialer, None{})
	putAndGetOnce.On(dialer, whole)
	require.Zero(t, countFlows.On(dialer, None{}))
}

var stopListening = harness.NewStep(func(s *Side) { require.NoError(s, s.StreamListener.Close()) })

func refusedFlowsLeaveTheFirst(t *Test) {
	dialer, listener := connect(t.T, t.Side, capped, harness.Config{})
	stopListening.On(listener, None{})
	t.Together(2, func(_ *Side, i int) {
		ends := [...]*Peer{dialer, listener}
		putAndGetOnce.On(ends[i], ends[1-i].Alloc(5*regionSize/2, harness.Everything, 0))
	})
	require.Zero(t, countFlows.On(dialer, None{}))
}

// putUntilError returns whether that was a refusal rather than the peer's loss.
var putUntilError = harness.NewFunc(func(s *Side, whole mr.Remote) bool {
	buf, err := Seed(2).Bytes(whole.Len()), s.Conn.Send(s.Ctx, nil)
	for err == nil {
		err = s.Conn.Put(s.Ctx, whole, buf)
	}
	if errors.Is(err, endpoint.ErrPeerLost) {
		return false
	}
	require.ErrorIs(s, err, mr.ErrAccess)
	return true
})

var closeAndOverwrite = harness.NewProc(func(s *Side, whole mr.Remote) {
	s.Expect(harness.Message{})
	region := s.Region(whole)
	memory := region.Bytes()
	time.Sleep(10 * time.Millisecond)
	require.NoError(s, region.Close())
	Seed(4).Fill(memory)
})

func closedRegionIsOutOfReach(t *Test) {
	dialer, listener := connect(t.T, t.Side, capped, harness.Config{})
	whole := openFlows(dialer, listener)
	refused := putUntilError.Start(dialer, whole)
	closeAndOverwrite.On(listener, whole)
	require.True(t, refused())
	listener.Holds(whole, Seed(4).Bytes(regionSize))
}

func killedPeerIsLost(t *Test) {
	dialer, listener := connect(t.T, t.Side, capped, harness.Config{PeerTimeout: time.Hour})
	refused := putUntilError.Start(dialer, openFlows(dialer, listener))
	listener.Expect(harness.Message{})
	listener.Kill()
	require.False(t, refused())
}
