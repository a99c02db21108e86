//go:build linux

package conformance

import (
	"context"
	"io"
	"math"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/mr"
	"github.com/weft/weft/test/internal/harness"
)

var setupTests = []func(*Test){
	refusedPortIsExplained, foreignServersAreExplained, listenerOutlivesStrangers, badArgumentsAreRefused,
	loopbackStaysLoopback, slowerPathIsShown, closedThingsSaySo, statsCountTheCalls, endpointDialsItself,
}

func TestSetup(t *testing.T)     { harness.OnHost(t, setupTests...) }
func TestRDMASetup(t *testing.T) { harness.OnCards(t, setupTests...) }

func TestBadConfig(t *testing.T) {
	for want, config := range map[string]endpoint.Config{
		`unknown transport "tpc": choose among shm`: {Transports: []string{"socket", "tpc"}},
		`no transport "ofi/shm": use "shm"`:         {Transports: []string{"ofi/shm", "socket"}},
		`unknown transport "ofi/"`:                  {Transports: []string{"ofi/"}},
		"PeerTimeout is -1s":                        {PeerTimeout: -time.Second},
		"PeerTimeout is 10ns":                       {PeerTimeout: 10},
		"EarlyBytes is -1":                          {EarlyBytes: -1},
		`"nonesuch0"`:                               {Devices: []string{"nonesuch0"}},
	} {
		_, err := endpoint.Open(config)
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, err, "weft: open: ")
	}
}

func dialError(t *Test, addr string) error {
	err := t.Promptly(0, func() error {
		_, err := t.Endpoint.Dial(t.Ctx, addr)
		return err
	})
	require.ErrorContains(t, err, "weft: dial "+addr)
	return err
}

func refusedPortIsExplained(t *Test) {
	t.Open(Config{})
	// The near end of a connection holds its port, so that no other test can listen there.
	taken := t.DialTCP(t.ServeTCP(func(c net.Conn) { _, _ = io.Copy(io.Discard, c) })).LocalAddr().String()
	err := dialError(t, taken)
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
	require.ErrorContains(t, err, "start a listener")
}

const (
	ourGreeting   = "weft\x04\x00\x00\r\n"
	laterGreeting = "weft\xe7\x03\x00\r\n"
)

func foreignServersAreExplained(t *Test) {
	t.Variant.TLS = false // as these greetings say
	t.Open(Config{})
	for greeting, wants := range map[string][]string{
		laterGreeting:                     {"version 999", "same release"},
		"SSH-2.0-Example\r\n":             {"does not speak weft", "check the address"},
		"?":                               {"does not speak weft"},
		ourGreeting + "\xff\xff\xff\xff":  {"the limit is"},
		ourGreeting + "\x01\x00\x00\x00{": {"garbled"},
	} {
		err := dialError(t, t.ServeTCP(func(c net.Conn) {
			_, _ = io.WriteString(c, greeting)
			_, _ = io.Copy(io.Discard, c)
		}))
		require.ErrorIs(t, err, endpoint.ErrIncompatible)
		for _, want := range wants {
			require.ErrorContains(t, err, want)
		}
	}
	require.NotErrorIs(t, dialError(t, t.ServeTCP(func(net.Conn) {})), io.EOF)

	silent := t.ServeTCP(func(c net.Conn) { _, _ = io.Copy(io.Discard, c) })
	require.ErrorIs(t, t.Promptly(moment, func() error {
		_, err := t.Endpoint.Dial(t.Timeout(moment), silent)
		return err
	}), context.DeadlineExceeded)
}

func listenerOutlivesStrangers(t *Test) {
	_, peer := t.Pair(Config{})
	greetings := []string{
		laterGreeting, "GET / HTTP/1.1\r\n\r\n", "\x00", string(Seed(1).Bytes(10 * kib)), ourGreeting + string(Seed(2).Bytes(10*kib)),
		ourGreeting + "\x02\x00\x00\x00{}", ourGreeting + "\x00\x00\x00\x00",
	}
	for _, greeting := range greetings {
		stranger := t.DialTCP(peer.Listen())
		_, err := io.WriteString(stranger, greeting)
		require.NoError(t, err)
		require.NoError(t, stranger.SetDeadline(time.Now().Add(harness.Within(0))))
		_, err = io.Copy(io.Discard, stranger)
		require.NotErrorIs(t, err, os.ErrDeadlineExceeded, "the listener must hang up on %.20q", greeting)
	}
	_, err := t.Endpoint.DialStream(t.Ctx, peer.Listen())
	require.ErrorIs(t, err, endpoint.ErrIncompatible)
	t.Eventually("all count as refused", func() bool { return peer.Stats().Refused == uint64(len(greetings)+1) })
	t.Works(peer)
	t.Connect(peer)
	t.Works(peer)
}

func badArgumentsAreRefused(t *Test) {
	e := t.Open(Config{})
	for _, addr := range []string{"127.0.0.1", "127.0.0.1:99999", "[::1", t.Listen()} {
		_, err := e.Listen(addr)
		require.ErrorContains(t, err, "weft: listen "+addr)
	}
	for _, addr := range []string{"", "127.0.0.1", "127.0.0.1:99999"} {
		_, err := e.Dial(t.Ctx, addr)
		require.ErrorContains(t, err, "weft: dial")
	}
	for _, size := range []int{0, -1, math.MaxInt} {
		_, err := e.Alloc(size, mr.Local)
		require.ErrorContains(t, err, "weft: alloc")
	}
	_, err := e.Alloc(8, 0xff)
	require.ErrorContains(t, err, "unknown access rights")
	_, err = e.Register(nil, mr.Local)
	require.ErrorContains(t, err, "weft: register")
	require.Zero(t, e.Stats().Regions)
}

// loopbackStaysLoopback looks at the listener's ports at every step of a handshake.
func loopbackStaysLoopback(t *Test) {
	peer := t.Spawn(harness.Process{})
	peer.Open(Config{AllTransports: true})
	var ports sync.Map
	look := func() {
		for _, port := range peer.Ports() {
			ports.Store(port, true)
		}
	}
	t.Open(Config{})
	t.Dial(t.Relay(peer.Listen(), look))
	peer.Accept()
	t.Works(peer)
	look()
	for port := range ports.Range {
		require.Equal(t, t.Host, port.(netip.AddrPort).Addr().String())
	}
	_, seen := ports.Load(netip.MustParseAddrPort(peer.Listen()))
	require.True(t, seen)
	require.NoError(t, t.Conn.Close())
}

// slowerPathIsShown has a peer that lacks the listener's best transport, such as one with no card.
func slowerPathIsShown(t *Test) {
	both := Config{Transports: []string{t.Transport, "socket"}}
	conn, listener := t.Pair(both)
	path := conn.Path()
	require.Equal(t, t.Transport, path.Transport)
	require.Equal(t, harness.IsCard(t.Transport), path.RDMA)
	require.False(t, path.Fallback)
	require.Empty(t, path.Rejected)
	if t.Transport == "socket" {
		return
	}

	t.Open(Config{Transports: []string{"socket"}})
	t.Dial(listener.Listen())
	path = listener.Accept()
	t.Works(listener)
	require.Equal(t, "socket", path.Transport)
	require.False(t, path.RDMA)
	require.True(t, path.Fallback)
	require.Equal(t, []endpoint.Rejection{{Transport: t.Transport, Reason: `the peer offers only ["socket"]`}}, path.Rejected)
	stats := listener.Stats().Transports
	require.Equal(t, []uint64{1, 0, 1, 1}, []uint64{stats[t.Transport].Connected, stats[t.Transport].Fallbacks, stats["socket"].Connected, stats["socket"].Fallbacks})

	strict := t.Spawn(harness.Process{})
	strict.Open(Config{RequireRDMA: harness.IsCard(t.Transport)})
	err := dialError(t, strict.Listen())
	require.ErrorIs(t, err, endpoint.ErrNoPath)
	require.ErrorContains(t, err, t.Transport)
}

func closedThingsSaySo(t *Test) {
	conn, peer := t.Pair(Config{})
	whole := peer.Alloc(kib, harness.Everything, 1)
	t.Listen()
	accepted := harness.Go(func() error {
		_, err := t.Listener.Accept(t.Ctx)
		return err
	})
	for range 2 {
		require.NoError(t, t.Listener.Close())
	}
	require.ErrorIs(t, accepted(), net.ErrClosed)
	t.Works(peer)

	for range 2 {
		require.NoError(t, conn.Close())
	}
	for op, err := range harness.EveryCall(t.Ctx, conn, whole) {
		require.ErrorIs(t, err, net.ErrClosed)
		require.ErrorContains(t, err, "weft: "+op+" "+peer.Listen()+": ")
		require.ErrorAs(t, err, new(net.Error))
	}

	for range 2 {
		require.NoError(t, t.Endpoint.Close())
	}
	_, listenErr := t.Endpoint.Listen(net.JoinHostPort(t.Host, "0"))
	_, allocErr := t.Endpoint.Alloc(8, mr.Local)
	_, registerErr := t.Endpoint.Register(make([]byte, 8), mr.Local)
	for _, err := range []error{listenErr, allocErr, registerErr, dialError(t, peer.Listen())} {
		require.ErrorIs(t, err, net.ErrClosed)
	}
	require.Equal(t, t.Transport, conn.Path().Transport)
	require.Zero(t, t.Endpoint.Stats().Transports[t.Transport].Peers)
}

func statsCountTheCalls(t *Test) {
	conn, peer := t.Pair(Config{})
	whole := peer.Alloc(kib, harness.Everything, 1)
	t.Send(messagesOf(10, 20)...)
	peer.Expect(messagesOf(10, 20)...)
	require.NoError(t, conn.Put(t.Ctx, whole, make([]byte, 100)))
	require.NoError(t, conn.Get(t.Ctx, make([]byte, 200), whole))
	require.Error(t, conn.Get(t.Ctx, make([]byte, 2*kib), whole))
	require.NoError(t, conn.Close())

	mine, theirs := t.Endpoint.Stats().Transports[t.Transport], peer.Stats()
	require.Equal(t, endpoint.Counter{Ops: 2, Bytes: 30}, mine.Send)
	require.Equal(t, endpoint.Counter{Ops: 1, Bytes: 100}, mine.Put)
	require.Equal(t, endpoint.Counter{Ops: 1, Bytes: 200, Errors: 1}, mine.Get)
	require.Zero(t, mine.Lost)
	require.Equal(t, mine.Send, theirs.Transports[t.Transport].Recv)
	require.Equal(t, []int64{1, kib}, []int64{int64(theirs.Regions), theirs.RegionBytes})
}

func endpointDialsItself(t *Test) {
	t.Open(Config{})
	near := t.Dial(t.Listen())
	region := t.Alloc(mib, mr.RemoteWrite)
	require.NoError(t, near.Put(t.Ctx, region.Remote(), Seed(1).Bytes(mib)))
	Seed(1).Check(t, region.Bytes())
	t.Send(Message{Size: kib, Seed: 2})
	require.NoError(t, near.Close())
	t.Accept()
	t.Expect(Message{Size: kib, Seed: 2})
	expectEOF(t, t.Conn)
}
