package ofi

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSendBeforeTheConnectionStands(t *testing.T) {
	testEarlySend(t, tcpQuery(t, MSG, CapMsg|CapRMA))
}

func testEarlySend(t *testing.T, q Query) {
	requireRefused := func(t *testing.T, n *node, want error) {
		for _, kind := range []OpKind{OpSend, OpRead, OpWrite} {
			_, err := n.Post([]Op{{Kind: kind, Buffer: n.buffer(make([]byte, 8))}})
			require.ErrorIs(t, err, want)
		}
		require.ErrorIs(t, n.Inject(nil, 0), want)
	}
	t.Run("accepted", func(t *testing.T) {
		client, server, request := dial(t, q, "")
		requireRefused(t, client, ErrAgain)
		requireRefused(t, server.open(EndpointConfig{Request: request.Request}), syscall.ENOTCONN)
		require.NoError(t, server.Recv(Buffer{}, 1))
		require.NoError(t, server.Accept(nil))

		// Trying again is enough, and leaves the event for whoever wants it.
		server.other = nil
		server.retry(func() error { return client.Inject(nil, 0) })
		server.expect(OpRecv, 1)
		client.event(EventConnected)
	})
	t.Run("given up", func(t *testing.T) {
		client, _, _ := dial(t, q, "")
		_ = client.Shutdown() // not every provider can yet
		requireRefused(t, client, syscall.ENOTCONN)
		require.NoError(t, client.Close())
		require.ErrorIs(t, client.Inject(nil, 0), ErrClosed)
	})
	t.Run("rejected", func(t *testing.T) {
		client, _, request := dial(t, q, "")
		require.NoError(t, request.Request.Reject(nil))
		client.event(EventError)
		requireRefused(t, client, syscall.ENOTCONN)
	})
}

func TestLongMessageIsTruncated(t *testing.T) {
	for _, q := range []Query{{Provider: "shm"}, {Provider: "tcp;ofi_rxm", Source: loopback}} {
		t.Run(q.Provider, func(t *testing.T) { testTruncation(t, q) })
	}
}

func testTruncation(t *testing.T, q Query) {
	for _, late := range []bool{false, true} {
		for _, flags := range []OpFlags{0, DeliveryComplete} {
			t.Run(fmt.Sprintf("late=%v,flags=%#x", late, flags), func(t *testing.T) {
				a, b := newPair(t, q)
				a.greet()
				for _, size := range []int{100, 4096, 8192, 70_000, 3 << 20} {
					for _, room := range []int{size / 2, 0} {
						sent, got := pattern(1, size), make([]byte, size)
						send := func() { a.post(Op{Kind: OpSend, Vector: []Buffer{Bytes(sent[:60]), Bytes(sent[60:])}, Flags: flags}) }
						if late {
							send()
							b.reap()
						}
						require.NoError(t, b.Recv(Bytes(got[:room]), 1))
						if !late {
							send()
						}
						c := b.next()
						require.ErrorIs(t, c.Err, ErrTruncated, "%d bytes into %d", size, room)
						require.Equal(t, room, c.Len)
						require.True(t, bytes.Equal(append(sent[:room:room], make([]byte, size-room)...), got))
						a.expect(OpSend, 0)
					}
				}
				a.greet()
			})
		}
	}
}

func TestNetServesOneRDMEndpointToADomain(t *testing.T) {
	n := newHost(t, find(t, tcpQuery(t, RDM, CapTagged))).open(EndpointConfig{})
	second, err := n.domain.OpenEndpoint(EndpointConfig{CQ: n.cq, AV: n.av})
	if n.info.Provider == "net" {
		require.ErrorIs(t, err, errors.ErrUnsupported)
	} else {
		kept(second, err)(t)
	}
	require.NoError(t, n.Close())
	n.open(EndpointConfig{})
}

func TestCancelOfADirectedReceive(t *testing.T) {
	eachReliable(t, CapMsg|CapTagged|CapDirectedRecv, func(t *testing.T, q Query) {
		a, _ := newPair(t, q)
		for _, kind := range []OpKind{OpRecvTagged, OpRecv} {
			a.post(Op{Kind: kind, ID: 1})
			if err := a.Cancel(1); kind == OpRecv && loadedVersion().Major > 1 && !a.info.isTCP() {
				require.ErrorIs(t, err, errors.ErrUnsupported)
				require.ErrorIs(t, a.Recv(Buffer{}, 2), errors.ErrUnsupported, "nor can it stand beside one for any peer")
			} else {
				require.NoError(t, err)
				require.ErrorIs(t, a.next().Err, ErrCanceled)
			}
		}
	})
}

func TestCounterAndAnEarlyTaggedMessage(t *testing.T) {
	eachReliable(t, CapTagged, func(t *testing.T, q Query) {
		n := newHost(t, find(t, q))
		counter := kept(n.domain.OpenCounter())(t)
		config := EndpointConfig{CQ: n.cq, AV: n.av, Counters: map[*Counter]Caps{counter: CapRecv}}
		if q.Provider == "net" {
			_, err := n.domain.OpenEndpoint(config)
			require.ErrorIs(t, err, errors.ErrUnsupported)
			return
		}
		n.meet(n.open(config).name())
		n.post(Op{Kind: OpSendTagged, Buffer: Bytes([]byte("early"))})
		n.expect(OpSendTagged, 0)
		n.reap()
		n.post(Op{Kind: OpRecvTagged, Buffer: Bytes(make([]byte, 5))})
		n.expect(OpRecvTagged, 0)
		require.NoError(t, n.Close())
		done, _, err := counter.Read()
		require.NoError(t, err)
		require.EqualValues(t, 1, done)
	})
}

func TestBadShmNamesAreRefused(t *testing.T) {
	n := newHost(t, find(t, Query{Provider: "shm"}))
	for _, name := range []string{"", "a/b", "/a", "..", ".", strings.Repeat("n", 240), "a://b"} {
		for _, prefix := range []string{"fi_ns://", "fi_shm://"} {
			address := NamedAddress(prefix + name)
			_, err := n.domain.OpenEndpoint(EndpointConfig{CQ: n.cq, AV: n.av, Source: address})
			require.ErrorIs(t, err, syscall.EINVAL, address)
			_, err = n.av.Insert(address)
			require.ErrorIs(t, err, syscall.EINVAL, address)
			if d, err := Discover(Query{Provider: "shm", Source: address}); err == nil {
				other := newHost(t, d.Found[0])
				_, err = other.domain.OpenEndpoint(EndpointConfig{CQ: other.cq, AV: other.av})
				require.ErrorIs(t, err, syscall.EINVAL, address)
			}
		}
	}
}
