//go:build linux

package faults

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/endpoint/rpc"
	"github.com/weft/weft/internal/certtest"
	"github.com/weft/weft/test/internal/harness"
)

func TestEncryption(t *testing.T) {
	harness.On(t, harness.Only("socket"),
		noPlaintextPasses, changedByteEndsTheConn, unlikeSettingsNeverTalk, changedPreambleLowersNothing, onlyEncryptedPathsAreUsed)
}

// The directions of a connection.
const (
	fromDialer = iota
	fromListener
)

// tap returns an address that leads to addr. All that passes is shown to see, which may change it,
// with its offset in its direction of its connection.
func tap(s *Side, addr string, see func(direction, offset int, p []byte)) string {
	var mu sync.Mutex
	pass := func(direction int, to, from net.Conn) (err error) {
		defer func() { _, _ = to.Close(), from.Close() }() // the ends report what matters
		buf := make([]byte, 64*kib)
		for offset, n := 0, 0; err == nil; offset += n {
			if n, err = from.Read(buf); n > 0 {
				mu.Lock()
				see(direction, offset, buf[:n])
				mu.Unlock()
				_, err = to.Write(buf[:n])
			}
		}
		return err
	}
	return s.ServeTCP(func(near net.Conn) {
		if far, err := net.Dial("tcp", addr); err == nil {
			wait := harness.Go(func() error { return pass(fromDialer, far, near) })
			_, _ = pass(fromListener, near, far), wait()
		}
	})
}

// The settings of TLS.
const (
	noTLS        = "no TLS"
	handshakeTLS = "Config.HandshakeTLS"
	fullTLS      = "Config.TLS"
)

func openWith(s *Side, setting string) *endpoint.Endpoint {
	config := s.Expand(harness.Impatient)
	switch config.TLS = nil; setting {
	case handshakeTLS:
		config.HandshakeTLS = certtest.Config("test")
	case fullTLS:
		config.TLS = certtest.Config("test")
	}
	return s.OpenWith(config)
}

// Each kind of traffic has a word of its own, which a record of the wire is searched for.
var secretWords = []string{"message!", "put put ", "get get ", "atomics!", "streamed", "request!", "replied!", "attached"}

func filledWith(word string, size int) []byte { return bytes.Repeat([]byte(word), size/len(word)) }

// useEverything sends each of secretWords, in small and large pieces, through what via returns.
func useEverything(t *Test, setting string, via func(addr string) string) {
	server := openWith(t.Side, setting)
	region, addr := t.Alloc(6*mib, harness.Everything), t.Listen()
	streams, err := server.ListenStream("127.0.0.1:0")
	require.NoError(t, err)
	calls, err := server.Listen("127.0.0.1:0")
	require.NoError(t, err)
	service := rpc.NewServer(rpc.ServerConfig{})
	service.Handle("read", func(_ context.Context, call *rpc.Call) error {
		call.Reply([]byte("replied!"))
		_, err := call.Attachments()[0].ReadAt(make([]byte, call.Attachments()[0].Len()), 0)
		return err
	})
	served := harness.Go(func() error { return service.Serve(calls) })

	client := openWith(t.Side, setting)
	near, far := t.Dial(via(addr)), t.Accept()
	require.Equal(t, setting == fullTLS, near.Path().Encrypted)
	require.Equal(t, setting == fullTLS, far.Private())
	writer, err := client.DialStream(t.Ctx, via(streams.Addr().String()))
	require.NoError(t, err)
	reader, err := streams.Accept()
	require.NoError(t, err)
	caller := rpc.NewClient(client, via(calls.Addr().String()))
	for _, size := range []int{8, 300 * kib, 6 * mib} {
		got := make([]byte, size)
		sent := harness.Go(func() error { return near.Send(t.Ctx, filledWith("message!", size)) })
		_, err := far.Recv(t.Ctx, got)
		require.NoError(t, cmp.Or(err, sent()))
		harness.Equal(t, filledWith("message!", size), got)

		require.NoError(t, near.Put(t.Ctx, region.Remote(), filledWith("put put ", size)))
		harness.Equal(t, filledWith("put put ", size), region.Bytes()[:size])
		copy(region.Bytes(), filledWith("get get ", size))
		require.NoError(t, near.Get(t.Ctx, got, region.Remote()))
		harness.Equal(t, filledWith("get get ", size), got)

		sent = harness.Go(func() error { _, err := writer.Write(filledWith("streamed", size)); return err })
		_, err = io.ReadFull(reader, got)
		require.NoError(t, cmp.Or(err, sent()))
		harness.Equal(t, filledWith("streamed", size), got)

		reply, err := caller.Call(t.Ctx, "read", []byte("request!"), nil, rpc.Readable(filledWith("attached", size)))
		require.NoError(t, err)
		require.Equal(t, "replied!", string(reply))
	}
	_, err = near.FetchAdd(t.Ctx, region.Remote(), binary.LittleEndian.Uint64([]byte("atomics!")))
	require.NoError(t, err)
	require.NoError(t, cmp.Or(caller.Close(), service.Shutdown(t.Ctx), writer.Close(), reader.Close(), near.Close()))
	_ = served() // it says that it was shut down
}

func noPlaintextPasses(t *Test) {
	for setting, visible := range map[string]bool{handshakeTLS: true, fullTLS: false} { // the first shows that the search works
		var mu sync.Mutex
		seen := map[string]bool{}
		useEverything(t, setting, func(addr string) string {
			return tap(t.Side, addr, func(_, _ int, p []byte) {
				mu.Lock()
				defer mu.Unlock()
				for _, word := range secretWords {
					seen[word] = seen[word] || bytes.Contains(p, []byte(word))
				}
			})
		})
		mu.Lock()
		for _, word := range secretWords {
			assert.Equal(t, visible, seen[word], "%q with %s", word, setting)
		}
		mu.Unlock()
	}
}

// The places are a record's type, version, length and first byte, and then lie ever deeper in the traffic.
func changedByteEndsTheConn(t *Test) {
	openWith(t.Side, fullTLS)
	addr, listener := t.Listen(), t.Listener
	openWith(t.Side, fullTLS)
	messages := []int{10, 100 * kib, 10, 3 * mib, 10}
	for i, place := range []int{0, 2, 3, 4, 5, 30, 50 * kib, 101 * kib, mib} {
		var armed atomic.Bool
		direction, passed := i%2, 0
		ends := []*endpoint.Conn{t.Dial(tap(t.Side, addr, func(d, _ int, p []byte) {
			if d == direction && armed.Load() {
				if at := place - passed; at >= 0 && at < len(p) {
					p[at] ^= 1
				}
				passed += len(p)
			}
		})), nil}
		t.Listener = listener
		ends[fromListener] = t.Accept()
		sender, receiver := ends[direction], ends[1-direction]
		armed.Store(true)
		sent := harness.Go(func() (err error) {
			for i := 0; i < len(messages) && err == nil; i++ {
				err = sender.Send(t.Ctx, Seed(i).Bytes(messages[i]))
			}
			return err
		})
		for i := 0; ; i++ {
			require.Less(t, i, len(messages), "all arrived, although byte %d was changed", place)
			got, err := receiver.RecvAppend(t.Ctx, nil)
			if err != nil {
				require.ErrorIs(t, err, endpoint.ErrPeerLost)
				require.ErrorContains(t, err, "TLS: ")
				break
			}
			harness.Equal(t, Seed(i).Bytes(messages[i]), got)
		}
		_ = sent() // the kernel may have taken it all
		require.ErrorIs(t, t.Promptly(time.Second, func() error { <-sender.Done(); return sender.Err() }), endpoint.ErrPeerLost)
	}
}

func unlikeSettingsNeverTalk(t *Test) {
	for _, pair := range [][2]string{{fullTLS, noTLS}, {noTLS, fullTLS}, {fullTLS, handshakeTLS}, {handshakeTLS, fullTLS}} {
		server := openWith(t.Side, pair[fromListener])
		addr := t.Listen()
		_, err := openWith(t.Side, pair[fromDialer]).Dial(t.Ctx, addr)
		require.ErrorIs(t, err, endpoint.ErrIncompatible)
		require.ErrorContains(t, err, "this side has "+pair[fromDialer]+" and the peer "+pair[fromListener])
		t.Eventually("the listener has refused", func() bool { return server.Stats().Refused == 1 })
	}
	_, err := endpoint.Open(endpoint.Config{TLS: certtest.Config("test"), HandshakeTLS: certtest.Config("test")})
	require.ErrorContains(t, err, "both TLS and HandshakeTLS")
}

// The preamble is not protected, so each side can be told that the other has its own setting.
func changedPreambleLowersNothing(t *Test) {
	const levelAt = len("weft") + 2
	server := openWith(t.Side, handshakeTLS)
	addr := tap(t.Side, t.Listen(), func(_, offset int, p []byte) {
		if offset == 0 {
			p[levelAt] ^= 3
		}
	})
	_, err := openWith(t.Side, fullTLS).Dial(t.Ctx, addr)
	require.ErrorContains(t, err, "only one side has Config.TLS")
	t.Eventually("the listener has refused", func() bool { return server.Stats().Refused == 1 })
}

func onlyEncryptedPathsAreUsed(t *Test) {
	const reason = "Config.TLS is set, and this transport cannot be encrypted"
	path := func(transports ...string) endpoint.Path {
		t.OpenWith(endpoint.Config{Transports: transports, TLS: certtest.Config("test")})
		require.True(t, t.Dial(t.Listen()).Private())
		return t.Conn.Path()
	}
	overTCP := path("verbs", "ofi/tcp", "socket")
	require.True(t, overTCP.Encrypted)
	require.Equal(t, []endpoint.Rejection{{Transport: "verbs", Reason: reason}, {Transport: "ofi/tcp", Reason: reason}}, overTCP.Rejected)
	inMemory := path()
	require.Equal(t, "shm", inMemory.Transport)
	require.False(t, inMemory.Encrypted)

	_, err := endpoint.Open(endpoint.Config{Transports: []string{"ofi/tcp"}, TLS: certtest.Config("test")})
	require.ErrorIs(t, err, endpoint.ErrNoPath)
	require.ErrorContains(t, err, reason)
	_, err = t.OpenWith(endpoint.Config{TLS: certtest.Config("another")}).Dial(t.Ctx, t.Listener.Addr().String())
	require.ErrorContains(t, err, "certificate")
}
