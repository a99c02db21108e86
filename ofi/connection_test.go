package ofi

import (
	"net"
	"net/netip"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestConnectionLifeCycle(t *testing.T) {
	t.Run("IPv4", func(t *testing.T) { testConnection(t, tcpQuery(t, MSG, CapMsg)) })
	t.Run("sockets provider", func(t *testing.T) { // it keeps using what it was given to listen with
		q := tcpQuery(t, MSG, CapMsg)
		q.Provider = "sockets"
		_, _, request := dial(t, q, "")
		require.NoError(t, request.Request.Reject(nil))
	})
	t.Run("IPv6", func(t *testing.T) {
		probe, err := net.Listen("tcp6", "[::1]:0")
		if err != nil {
			t.Skip("this host has no IPv6 loopback:", err)
		}
		require.NoError(t, probe.Close())
		q := tcpQuery(t, MSG, CapMsg)
		q.Source = IPAddress(netip.MustParseAddrPort("[::1]:0"))
		testConnection(t, q)
	})
}

// dial returns a client whose request has reached a server that has no endpoint yet.
func dial(t *testing.T, q Query, data string) (client, server *node, request Event) {
	info := find(t, q)
	client, server = newHost(t, info), newHost(t, info)
	client.other, server.other = server, client
	name := server.listen()
	client.open(EndpointConfig{Destination: name})
	require.ErrorIs(t, client.Inject(nil, 0), syscall.ENOTCONN)
	require.ErrorIs(t, client.Connect(q.Source, nil), syscall.EINVAL)

	listening, _ := name.AddrPort()
	wanted, _ := q.Source.AddrPort()
	require.Equal(t, wanted.Addr(), listening.Addr())
	require.NotZero(t, listening.Port())

	require.ErrorIs(t, client.Connect(name, make([]byte, 4096)), syscall.EINVAL)
	require.NoError(t, client.Connect(name, []byte(data)))
	require.ErrorIs(t, client.Connect(name, nil), syscall.EINVAL)
	return client, server, server.event(EventRequest)
}

func testConnection(t *testing.T, q Query) {
	client, server, request := dial(t, q, "hello")
	require.Equal(t, "hello", string(request.Data))

	// The connection gets a fabric of its own, and outlives the listener.
	accepted := newHost(t, request.Request.Info()).open(EndpointConfig{Request: request.Request})
	client.other, accepted.other = accepted, client
	require.NoError(t, accepted.Accept([]byte("welcome")))
	require.ErrorIs(t, accepted.Accept(nil), ErrClosed)
	require.ErrorIs(t, request.Request.Reject(nil), ErrClosed)
	connected := client.event(EventConnected)
	require.Same(t, client.Endpoint, connected.Endpoint)
	require.Equal(t, "welcome", string(connected.Data))
	accepted.event(EventConnected)
	require.NoError(t, request.Listener.Close())
	require.NoError(t, server.fabric.Close())

	client.greet()
	require.NoError(t, client.Shutdown())
	require.Same(t, accepted.Endpoint, accepted.event(EventShutdown).Endpoint)
}

func TestRefusals(t *testing.T) { testRefusals(t, tcpQuery(t, MSG, CapMsg)) }

func testRefusals(t *testing.T, q Query) {
	t.Run("reject", func(t *testing.T) {
		client, _, request := dial(t, q, "")
		require.NoError(t, request.Request.Reject([]byte("go away")))
		refusal := client.event(EventError)
		require.ErrorIs(t, refusal.Err, syscall.ECONNREFUSED)
		require.Equal(t, "go away", string(refusal.Data))
		require.Same(t, client.Endpoint, refusal.Endpoint)
	})
	t.Run("listener closed", func(t *testing.T) {
		client, server, request := dial(t, q, "")
		require.NoError(t, request.Listener.Close())
		require.ErrorIs(t, client.event(EventError).Err, syscall.ECONNREFUSED)
		_, err := server.domain.OpenEndpoint(EndpointConfig{CQ: server.cq, EQ: server.eq, Request: request.Request})
		require.ErrorIs(t, err, ErrClosed)
	})
	t.Run("endpoint closed instead of accepting", func(t *testing.T) {
		client, server, request := dial(t, q, "")
		require.NoError(t, server.open(EndpointConfig{Request: request.Request}).Close())
		require.Error(t, client.event(EventError).Err)
	})
}

func TestPeerCloseFailsOutstandingWork(t *testing.T) {
	a, b := newPair(t, tcpQuery(t, MSG, CapMsg))
	require.NoError(t, a.Recv(Bytes(make([]byte, 8)), 3))
	require.NoError(t, b.Close())
	a.event(EventShutdown)
	c := a.next()
	require.EqualValues(t, 3, c.ID)
	require.ErrorIs(t, c.Err, ErrCanceled)
}
