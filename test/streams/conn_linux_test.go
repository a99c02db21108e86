package streams

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/nettest"

	"github.com/weft/weft/endpoint"
	h "github.com/weft/weft/test/internal/harness"
)

func netConn(t *h.Test) {
	listener := listen(t.Side)
	dialer := t.Open(h.Config{})
	nettest.TestConn(t.T, func() (near, far net.Conn, stop func(), err error) {
		if near, err = dialer.DialStream(t.Ctx, listener.Addr().String()); err != nil {
			return nil, nil, nil, err
		}
		far, err = listener.Accept()
		return near, far, func() { _, _ = near.Close(), far.Close() }, err
	})
}

// echo answers one stream with its own bytes, and after their end with a farewell.
var echo = h.NewFunc(func(s *h.Side, _ h.None) string {
	listener := listen(s)
	go func() { // the client notices any failure
		if conn, err := listener.Accept(); err == nil {
			_, _ = io.Copy(conn, io.MultiReader(conn, bytes.NewBufferString("bye")))
			_ = conn.(*endpoint.Stream).CloseWrite()
		}
	}()
	return listener.Addr().String()
})

func halfClose(t *h.Test) {
	addr, _ := start(t, echo)
	stream, data := dial(t, addr), h.Seed(1).Bytes(bulk)
	var sent int64
	written := h.Go(func() (err error) {
		sent, err = stream.ReadFrom(iotest.HalfReader(bytes.NewReader(data)))
		return errors.Join(err, stream.CloseWrite())
	})
	var back bytes.Buffer
	received, err := stream.WriteTo(&back)
	require.NoError(t, errors.Join(err, written()))
	require.Equal(t, []int64{int64(bulk), int64(bulk + 3)}, []int64{sent, received})
	h.Equal(t, append(data, "bye"...), back.Bytes())

	_, err = stream.Write([]byte{1})
	require.Error(t, err)
	_, err = stream.Read(make([]byte, 1))
	require.Equal(t, io.EOF, err)
	require.NoError(t, stream.Close())
	_, err = stream.Read(make([]byte, 1))
	require.ErrorIs(t, err, net.ErrClosed)
}

// deadlines checks that a timeout loses nothing, and that a write that is cut short says how far it came.
func deadlines(t *h.Test) {
	near, far := pipe(t)
	require.NoError(t, near.SetDeadline(time.Now().Add(20*time.Millisecond)))
	_, err := near.Read(make([]byte, 1))
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)

	data, sent := h.Seed(2).Bytes(16<<20), 0
	for range 3 {
		require.NoError(t, near.SetWriteDeadline(time.Now().Add(50*time.Millisecond)))
		n, err := near.Write(data[sent:])
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		sent += n
	}
	require.NoError(t, near.SetDeadline(time.Time{}))
	written := h.Go(func() error {
		_, err := near.Write(data[sent:][:1000])
		return errors.Join(err, near.CloseWrite())
	})
	got, err := io.ReadAll(far)
	require.NoError(t, errors.Join(err, written()))
	h.Equal(t, data[:sent+1000], got)
}

func deathIsNotEOF(t *h.Test) {
	addr, peer := start(t, echo)
	stream := dial(t, addr)
	peer.Kill()
	require.ErrorIs(t, t.Promptly(time.Second, func() error {
		_, err := stream.Read(make([]byte, 1))
		return err
	}), endpoint.ErrPeerLost)
}

func messagesStayApart(t *h.Test) {
	near, far := pipe(t)
	require.NoError(t, near.Conn().Send(t.Ctx, []byte("message")))
	_, err := near.Write([]byte("bytes"))
	require.NoError(t, errors.Join(err, near.CloseWrite()))

	got, err := io.ReadAll(iotest.OneByteReader(far))
	require.NoError(t, err)
	require.Equal(t, "bytes", string(got))
	got = make([]byte, 100)
	n, err := far.Conn().Recv(t.Ctx, got)
	require.NoError(t, err)
	require.Equal(t, "message", string(got[:n]))
}

func kindsDoNotMix(t *h.Test) {
	streams := listen(t.Side)
	_, err := t.Endpoint.Dial(t.Ctx, streams.Addr().String())
	require.ErrorIs(t, err, endpoint.ErrIncompatible)
	_, err = t.Endpoint.DialStream(t.Ctx, t.Listen())
	require.ErrorIs(t, err, endpoint.ErrIncompatible)

	accepted := h.Go(func() error {
		_, err := streams.Accept()
		return err
	})
	require.NoError(t, streams.Close())
	require.ErrorIs(t, accepted(), net.ErrClosed)
}
