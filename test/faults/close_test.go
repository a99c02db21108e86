//go:build linux

package faults

import (
	"errors"
	"flag"
	"io"
	"math/rand/v2"
	"net"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/mr"
	"github.com/weft/weft/test/internal/harness"
)

var closeTests = []func(*Test){closeRacesWithWork, closeIsBoundedWithStoppedPeer, exitWithTrafficRunning}

func TestClose(t *testing.T)     { harness.OnHost(t, closeTests...) }
func TestRDMAClose(t *testing.T) { harness.OnCards(t, closeTests...) }

func TestCloseAgainstDeath(t *testing.T)     { harness.OnHost(t, closeRacesWithDeath) }
func TestRDMACloseAgainstDeath(t *testing.T) { harness.OnCards(t, closeRacesWithDeath) }

// work keeps 64 goroutines busy on conn until their calls fail. The result waits for that, and
// returns any error that neither a Close nor the peer's end explains.
func work(s *Side, conn *endpoint.Conn, local *mr.Region, whole mr.Remote) (wait func() error) {
	var workers []func() error
	for i := range 64 {
		span, plain, b := local.Span().Slice(i*kib, kib), make([]byte, kib<<(i%9)), conn.NewBatch()
		b.PutSpan(whole, local.Span())
		b.Get(plain, whole)
		call := []func() error{
			func() error { return conn.PutSpan(s.Ctx, whole, span) },
			func() error { return conn.GetSpan(s.Ctx, span, whole) },
			func() error { return conn.Put(s.Ctx, whole, plain) },
			func() error { return conn.Send(s.Ctx, plain) },
			func() error { return recvError(s.Ctx, conn) },
			func() error { return b.Do(s.Ctx) },
			func() error {
				_, err := conn.FetchAdd(s.Ctx, whole, 1)
				return err
			},
		}[i%7]
		workers = append(workers, harness.Go(func() (err error) {
			for err == nil {
				err = call()
			}
			return err
		}))
	}
	return func() (unexplained error) {
		for _, worker := range workers {
			if err := worker(); !errors.Is(err, net.ErrClosed) && !errors.Is(err, endpoint.ErrPeerLost) {
				unexplained = errors.Join(unexplained, err)
			}
		}
		return unexplained
	}
}

// closeAmidWork closes a Conn, its endpoint and a region that both sides use: in the order of
// their initials, each twice at once.
func closeAmidWork(t *Test, peer *harness.Peer, config Config, order string, stopped bool) {
	e := t.Open(config)
	conn, whole := t.Connect(peer), peer.Alloc(256*kib, harness.Everything, 1)
	local, exposed := t.Alloc(256*kib, mr.Local), t.Alloc(256*kib, harness.Everything)
	Seed(1).Fill(exposed.Bytes())
	churned := churn.Start(peer, exposed.Remote())
	t.Expect(Message{})
	worked := work(t.Side, conn, local, whole)
	time.Sleep(10 * time.Millisecond)
	if stopped {
		peer.Stop()
	}
	closers := map[rune][]io.Closer{'c': {conn, conn}, 'e': {e, e}, 'r': {local, exposed, local, exposed}}
	for _, initial := range order {
		t.Together(len(closers[initial]), func(s *Side, i int) {
			if err := s.Promptly(config.PeerTimeout+time.Second, closers[initial][i].Close); !errors.Is(err, endpoint.ErrPeerLost) {
				require.NoError(s, err, order)
			}
		})
	}
	require.NoError(t, t.Promptly(0, worked), order)
	peer.Continue()
	churned()
	runtime.GC()
}

func closeRacesWithWork(t *Test) {
	peer := t.Spawn(harness.Process{})
	peer.Open(Config{})
	for _, order := range []string{"cer", "cre", "ecr", "erc", "rce", "rec"} {
		closeAmidWork(t, peer, Config{PeerTimeout: 10 * time.Second}, order, false)
	}
}

func closeIsBoundedWithStoppedPeer(t *Test) {
	peer := t.Spawn(harness.Process{})
	peer.Open(Config{})
	for _, order := range []string{"ecr", "rce"} {
		closeAmidWork(t, peer, harness.Impatient, order, true)
	}
}

var startWork = harness.NewProc(func(s *Side, whole mr.Remote) {
	work(s, s.Conn, s.Alloc(whole.Len(), mr.Local), whole)
	time.Sleep(moment)
})

func exitWithTrafficRunning(t *Test) {
	conn, peer := t.Pair(patient)
	startWork.On(peer, t.Alloc(256*kib, harness.Everything).Remote())
	require.Zero(t, peer.Exit())
	awaitPeers(t.Side, 0)
	require.ErrorIs(t, conn.Send(t.Ctx, nil), endpoint.ErrPeerLost)
}

var races = flag.Int("races", harness.Scale(10_000, 40), "how often Close races with a peer's death, on all transports together")

// raceShares are percentages, by how cheap a connection is. Most of the code that races is shared.
var raceShares = map[string]int{"socket": 60, "shm": 37, "ofi/tcp": 2, harness.Datagrams: 1, "verbs": 50, "ofi/verbs": 50}

// closeRacesWithDeath has many connections to each process that it kills. Their Closes are spread
// around the kill, so that each stage of a close meets each stage of noticing the death.
func closeRacesWithDeath(t *Test) {
	t.Open(Config{PeerTimeout: time.Minute})
	random := rand.New(rand.NewPCG(2, 2))
	payload := make([]byte, 100*kib)
	left := (*races*raceShares[t.Transport] + 99) / 100
	total, perVictim := left, min(left/4+1, 500)
	for left > 0 {
		conns := make([]*endpoint.Conn, min(left, perVictim))
		left -= len(conns)
		victim := t.Spawn(harness.Process{})
		victim.Open(Config{PeerTimeout: time.Minute})
		addr, whole := victim.Listen(), victim.Alloc(len(payload), harness.Everything, 1)
		dialAll(t.Side, addr, conns)

		order, killAt := random.Perm(len(conns)), int32(random.IntN(len(conns)))
		var begun atomic.Int32
		t.Together(len(conns), func(s *Side, i int) {
			conn := conns[i]
			call := harness.Go([]func() error{
				func() error { return nil },
				func() error { return recvError(s.Ctx, conn) },
				func() error { return conn.Send(s.Ctx, payload[:8]) },
				func() error { return conn.Put(s.Ctx, whole, payload) },
			}[i%4])
			time.Sleep(time.Duration(order[i]) * 100 * time.Microsecond)
			if begun.Add(1) == killAt+1 {
				victim.Signal(unix.SIGKILL)
			}
			if err := conn.Close(); err != nil {
				require.ErrorIs(s, err, endpoint.ErrPeerLost)
			}
			if err := call(); err != nil && !errors.Is(err, net.ErrClosed) {
				require.ErrorIs(s, err, endpoint.ErrPeerLost)
			}
		})
		victim.Kill()
	}
	stats := t.Endpoint.Stats().Transports[t.Transport]
	require.Zero(t, stats.Peers)
	require.EqualValues(t, total, stats.Connected)
	t.T.Logf("%d closes, of which %d met the death", total, stats.Lost)
}

func dialAll(s *Side, addr string, conns []*endpoint.Conn) {
	const dialers = 8
	s.Together(dialers, func(s *Side, first int) {
		for i := first; i < len(conns); i += dialers {
			var err error
			conns[i], err = s.Endpoint.Dial(s.Ctx, addr)
			require.NoError(s, err)
		}
	})
}
