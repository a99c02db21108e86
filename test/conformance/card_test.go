//go:build linux

package conformance

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/mr"
	"github.com/weft/weft/test/internal/harness"
)

func TestRDMACard(t *testing.T) {
	harness.OnCards(t, cardMovesRegisteredMemoryItself, largeMessagesOverlap, plainSlicesAreCached, memlockLimitIsExplained)
}

// cardMovesRegisteredMemoryItself stops the target, so that no processor can copy for it.
func cardMovesRegisteredMemoryItself(t *Test) {
	conn, peer := t.Pair(Config{RequireRDMA: true})
	whole, local := peer.Alloc(mib, harness.Everything, 1), t.Alloc(mib, mr.Local).Bytes()
	require.NoError(t, conn.Get(t.Ctx, local, whole)) // the first use asks for the keys
	peer.Stop()
	for _, size := range []int{8, 5 * kib, mib} {
		require.NoError(t, conn.Put(t.Ctx, whole, Seed(size).Fill(local[:size])))
		clear(local)
		require.NoError(t, conn.Get(t.Ctx, local[:size], whole))
		Seed(size).Check(t, local[:size])
	}
	peer.Continue()
	peer.Holds(whole, local)
	stats := t.Endpoint.Stats()
	require.Zero(t, stats.Transports[t.Transport].Unregistered)
	require.Zero(t, stats.Cache.Misses+stats.Cache.Hits)
}

// overlapping are the sizes of messages that are sent at once. The first comes from a region that the
// receiver's card may read, and the second is a plain slice that is registered in the background.
var overlapping = []int{2*mib + 10, 2*mib + 20, 64 * kib, 100 * kib, 200 * kib, 10}

var sendOverlapping = harness.NewStep(func(s *Side) {
	s.Together(len(overlapping), func(s *Side, i int) {
		message := Seed(i).Bytes(overlapping[i])
		if i == 0 {
			message = Seed(i).Fill(s.Alloc(len(message), mr.RemoteRead).Bytes())
		}
		require.NoError(s, s.Conn.SendTagged(s.Ctx, uint64(i), message))
		clear(message)
	})
})

func largeMessagesOverlap(t *Test) {
	conn, peer := t.Pair(Config{})
	sent := sendOverlapping.Start(peer, harness.None{})
	t.Together(len(overlapping), func(s *Side, i int) {
		got := make([]byte, overlapping[i])
		n, _, err := conn.RecvTagged(s.Ctx, uint64(i), 0, got)
		require.NoError(s, err)
		require.Equal(s, len(got), n)
		Seed(i).Check(s, got)
	})
	sent()
}

// oneCard is for tests that count registrations, of which each card has its own.
func oneCard(s *Side) Config { return Config{Devices: []string{s.Host}} }

func plainSlicesAreCached(t *Test) {
	conn, peer := t.Pair(oneCard(t.Side))
	whole, buf := peer.Alloc(mib, harness.Everything, 1), Seed(2).Bytes(mib)
	require.NoError(t, conn.Put(t.Ctx, whole, buf))
	first := t.Endpoint.Stats().Cache
	require.NotZero(t, first.Misses)

	require.NoError(t, conn.Put(t.Ctx, whole, Seed(3).Fill(buf)))
	peer.Holds(whole, buf)
	require.NoError(t, conn.Get(t.Ctx, Seed(4).Fill(buf), whole))
	Seed(3).Check(t, buf)
	stats := t.Endpoint.Stats()
	require.Equal(t, first.Misses, stats.Cache.Misses)
	require.GreaterOrEqual(t, stats.Cache.Hits, first.Hits+2)
	require.Zero(t, stats.Transports[t.Transport].Unregistered)
}

var liveUnderLimit = harness.NewProc(func(s *Side, target harness.Target) {
	addr, whole := target.Addr, target.Whole
	limit := func(bytes uint64) {
		require.NoError(s, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: bytes, Max: bytes}))
	}
	explained := func(err error, limit int64) mr.MemlockError {
		var refused *mr.MemlockError
		require.ErrorAs(s, err, &refused)
		require.Equal(s, limit, refused.Limit)
		require.ErrorContains(s, err, "ulimit -l")
		return *refused
	}
	limit(8 * mib)
	s.Open(Config{})
	s.Dial(addr) // the defaults fit
	require.NoError(s, s.Endpoint.Close())

	e, conn := s.Open(oneCard(s)), s.Dial(addr)
	before := e.Stats()
	_, err := e.Register(make([]byte, 16*mib), mr.RemoteRead)
	refused := explained(err, 8*mib)
	require.GreaterOrEqual(s, refused.Requested, int64(16*mib))
	require.Equal(s, before.PinnedBytes, refused.Pinned)
	require.Equal(s, before.PinnedBytes, e.Stats().PinnedBytes)
	require.Zero(s, e.Stats().Regions)

	for range 6 { // idle entries of the cache must make way
		require.NoError(s, conn.Put(s.Ctx, whole, make([]byte, mib)))
	}
	require.NotZero(s, e.Stats().Cache.Entries)
	region := s.Register(make([]byte, 7*mib+mib/2-int(before.PinnedBytes)), mr.Local)
	require.NoError(s, conn.Put(s.Ctx, whole, Seed(5).Bytes(whole.Len())), "with no room to register, it must be copied")
	require.NoError(s, errors.Join(region.Close(), e.Close()))

	limit(64 * kib)
	if e, err = endpoint.Open(s.Expand(oneCard(s))); err == nil {
		_, err = e.Register(make([]byte, 16*mib), mr.RemoteRead)
		require.NoError(s, e.Close())
	}
	explained(err, 64*kib)
})

func memlockLimitIsExplained(t *Test) {
	t.Open(Config{})
	region := t.Alloc(2*mib, mr.RemoteWrite)
	liveUnderLimit.On(t.Spawn(harness.Process{Unprivileged: true}), harness.Target{Addr: t.Listen(), Whole: region.Remote()})
	Seed(5).Check(t, region.Bytes())
}
