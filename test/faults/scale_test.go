//go:build linux

package faults

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/test/internal/harness"
)

var scaleTests = []func(*Test){connectionsComeAndGo, manyPeersIdleCheaply}

func TestScale(t *testing.T)     { harness.OnHost(t, scaleTests...) }
func TestRDMAScale(t *testing.T) { harness.OnCards(t, scaleTests...) }

const echoSize = 4 * kib

func echoServer(s *Side) (server *harness.Peer, addr string) {
	server = s.Spawn(harness.Measured)
	server.Open(Config{})
	addr = server.Listen()
	server.ServeEchoes(echoSize)
	s.Open(Config{})
	return server, addr
}

func roundTrip(s *Side, conn *endpoint.Conn, seed Seed) {
	buf := seed.Bytes(echoSize)
	require.NoError(s, conn.Send(s.Ctx, buf))
	clear(buf)
	_, err := conn.Recv(s.Ctx, buf)
	require.NoError(s, err)
	seed.Check(s, buf)
}

func connectionsComeAndGo(t *Test) {
	server, addr := echoServer(t.Side)
	cycles := rounds(5000, 300, 10)
	if harness.ByName(t.Transport) { // each opens a domain
		cycles = rounds(1000, 40, 10)
	}
	cycle := func(times int) {
		for seed := range Seed(times) {
			conn := t.Dial(addr)
			roundTrip(t.Side, conn, seed)
			require.NoError(t, conn.Close())
		}
	}
	cycle(cycles / 5)
	before := server.Footprint()
	cycle(cycles)
	var after harness.Footprint
	t.Eventually("the server has no more descriptors and goroutines than before", func() bool {
		after = server.Footprint()
		return after.Descriptors <= before.Descriptors && after.Goroutines <= before.Goroutines
	})
	if !harness.Instrumented {
		require.Less(t, after.Resident-before.Resident, 24*mib)
	}
}

// crowd is the number of peers at once. Each on a card takes queues and buffers of its own.
func crowd(transport string) int {
	if harness.IsCard(transport) {
		return rounds(300, 50, 20)
	}
	if harness.ByName(transport) { // each has a domain too
		return rounds(100, 20, 20)
	}
	return 1000
}

func manyPeersIdleCheaply(t *Test) {
	server, addr := echoServer(t.Side)
	before, conns := server.Resident(), make([]*endpoint.Conn, crowd(t.Transport))
	dialAll(t.Side, addr, conns)
	for i, conn := range conns {
		require.Equal(t, t.Transport, conn.Path().Transport)
		roundTrip(t.Side, conn, Seed(i))
	}
	perPeer := func() int { return (server.Resident() - before) / len(conns) }
	if len(conns) == 1000 && !harness.Instrumented {
		t.Eventually("an idle peer takes at most 256 KiB", func() bool { return perPeer() <= 256*kib })
	}
	t.T.Logf("%d peers take %d KiB each", len(conns), perPeer()/kib)
}

func TestScaleOfIdleSockets(t *testing.T) { idleSocketTests.On(t, harness.Only("socket")) }

// They need a network of their own for the ports.
var idleSocketTests = harness.NewNetworkTests(idleSocketsTakeOneDescriptor)

// echoOnce leaves no goroutine or buffer of its own on a connection.
var echoOnce = harness.NewProc(func(s *Side, count int) {
	for range count {
		buf, err := s.Accept().RecvAppend(s.Ctx, nil)
		require.NoError(s, err)
		require.NoError(s, s.Conn.Send(s.Ctx, buf))
	}
})

func idleSocketsTakeOneDescriptor(t *Test) {
	count, goroutines, memory := 10_000, 0, 16*kib
	if harness.Instrumented {
		count = 500
	}
	if t.Variant.TLS {
		memory += 16 * kib
	}
	if t.Variant.Wrapped {
		goroutines, memory = count, memory+16*kib
	}
	t.Open(Config{})
	server := t.Spawn(harness.Process{Fresh: true})
	server.Open(Config{})
	addr, before, conns := server.Listen(), server.Footprint(), make([]*endpoint.Conn, count)
	echoed := echoOnce.Start(server, count)
	for i := range conns {
		conns[i] = t.Dial(addr)
		roundTrip(t.Side, conns[i], Seed(i))
	}
	echoed()
	after := server.Footprint()
	require.Equal(t, count, after.Descriptors-before.Descriptors)
	require.Less(t, after.Goroutines-before.Goroutines, goroutines+count/10)
	each := (after.Resident - before.Resident) / count
	if t.Logf("%d connections take %d bytes each", count, each); !harness.Instrumented {
		require.LessOrEqual(t, each, memory)
	}
	for _, conn := range conns {
		require.NoError(t, conn.Err())
	}
}

// BenchmarkOneBusyPeer times the round trips of one peer, alone and among idle ones.
func BenchmarkOneBusyPeer(b *testing.B) {
	for _, transport := range harness.HostTransports() {
		for _, peers := range []int{1, crowd(transport)} {
			b.Run(fmt.Sprintf("%s/peers=%d", transport, peers), func(b *testing.B) {
				s := harness.Begin(b, transport)
				_, addr := echoServer(s)
				conns, buf := make([]*endpoint.Conn, peers), make([]byte, 64)
				dialAll(s, addr, conns)
				for b.Loop() {
					err := conns[0].Send(s.Ctx, buf)
					if err == nil {
						_, err = conns[0].Recv(s.Ctx, buf)
					}
					if err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
