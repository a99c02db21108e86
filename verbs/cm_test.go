package verbs

import (
	"context"
	"net"
	"net/netip"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/rdmatest"
)

type answer struct {
	data []byte
	err  error
}

// dial starts connecting a's queue pair to a new listener, and returns both ends.
func dial(t *testing.T, a *node, addr netip.Addr) (client, server *Conn, result <-chan answer) {
	ctx := rdmatest.Patience(t)
	listener := rdmatest.Own(Listen(netip.AddrPortFrom(addr, 0)))(t)
	client = rdmatest.Own(Resolve(ctx, addr, listener.Addr()))(t)
	require.Equal(t, a.at.Device.Name, client.Device())
	answers := make(chan answer, 1)
	go func() {
		data, err := client.Connect(ctx, a.qp, []byte("hello"))
		answers <- answer{data, err}
	}()
	server = rdmatest.Own(listener.Next(ctx))(t)
	require.NoError(t, listener.Close())
	require.Equal(t, "hello", string(server.RequestData()[:5]))
	require.Equal(t, client.LocalAddr(), server.RemoteAddr())
	return client, server, answers
}

func testConnection(t *testing.T, addr netip.Addr) {
	a, b := newNodeAt(t, addr, QPConfig{}), newNodeAt(t, addr, QPConfig{})
	client, server, result := dial(t, a, addr)
	b.receive(RecvRequest{ID: 1})
	require.ErrorIs(t, server.Accept(rdmatest.Patience(t), b.qp, make([]byte, MaxAcceptData+1)), syscall.EMSGSIZE)
	require.ErrorIs(t, server.Accept(rdmatest.Patience(t), nil, nil), syscall.EINVAL)
	require.NoError(t, server.Accept(rdmatest.Patience(t), b.qp, []byte("welcome")))
	require.ErrorIs(t, server.Reject(nil), syscall.EINVAL)
	got := <-result
	require.NoError(t, got.err)
	require.Equal(t, "welcome", string(got.data[:7]))

	want := b.fill(1)[:5000]
	require.NoError(t, a.do(SendRequest{Op: Read, Local: a.region.Buffer(0, 5000), Remote: b.remote(0)}))
	require.Equal(t, want, a.region.Bytes()[:5000])
	require.NoError(t, b.do(SendRequest{Op: FetchAdd, Local: b.region.Buffer(0, 8), Remote: a.remote(0)}))

	require.ErrorIs(t, server.Wait(briefly(t)), context.DeadlineExceeded)
	require.NoError(t, b.do(SendRequest{Op: Write, Remote: a.remote(0)}), "a cancelled Wait leaves the connection alone")
	require.NoError(t, client.Close())
	require.NoError(t, server.Wait(rdmatest.Patience(t)))
	require.ErrorIs(t, b.next().Err(), Flushed)
}

func TestRDMAConnectionManager(t *testing.T) {
	rdmatest.CheckKernelLeaks(t)
	testConnection(t, rdmatest.Addr(t))
}

func TestRDMAConnectionManagerOnIPv6Only(t *testing.T) {
	rdmatest.NewScratch(t, "fd00:22::1/64")
	testConnection(t, netip.MustParseAddr("fd00:22::1"))
}

func TestRDMARejection(t *testing.T) {
	_, server, result := dial(t, newNode(t, QPConfig{}), rdmatest.Addr(t))
	require.NoError(t, server.Reject([]byte("busy")))
	err := (<-result).err
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
	var rejected *RejectedError
	require.ErrorAs(t, err, &rejected)
	require.Equal(t, "busy", string(rejected.Data[:4]))
}

func TestRDMAClosingEitherEndStopsAConnect(t *testing.T) {
	client, _, result := dial(t, newNode(t, QPConfig{}), rdmatest.Addr(t))
	require.NoError(t, client.Close())
	require.ErrorIs(t, (<-result).err, net.ErrClosed)

	_, server, result := dial(t, newNode(t, QPConfig{}), rdmatest.Addr(t))
	require.NoError(t, server.Close())
	require.ErrorIs(t, (<-result).err, syscall.ECONNREFUSED)
}

func TestRDMAListenerEnds(t *testing.T) {
	a, addr := newNode(t, QPConfig{}), rdmatest.Addr(t)
	listener := rdmatest.Own(Listen(netip.AddrPortFrom(addr, 0)))(t)
	_, err := Listen(listener.Addr())
	require.Error(t, err, "the port is taken")
	_, err = listener.Next(briefly(t))
	require.ErrorIs(t, err, context.DeadlineExceeded)
	client := rdmatest.Own(Resolve(rdmatest.Patience(t), netip.Addr{}, listener.Addr()))(t)

	go func() { _ = listener.Close() }()
	_, err = listener.Next(rdmatest.Patience(t))
	require.ErrorIs(t, err, net.ErrClosed)
	require.NoError(t, listener.Close())
	_, err = client.Connect(rdmatest.Patience(t), a.qp, nil)
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
}
