package endpoint

import (
	"io"
	"net"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// BenchmarkDial times a dial, one request and a close, with both ends in this process.
func BenchmarkDial(b *testing.B) {
	b.Run("net", func(b *testing.B) {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(b, err)
		churn(b, l, func() (net.Conn, error) { return net.Dial("tcp", l.Addr().String()) })
	})
	for _, transport := range []string{"socket", "shm"} {
		b.Run(transport, func(b *testing.B) {
			e, err := Open(Config{Transports: []string{transport}})
			if err != nil {
				b.Skip(err)
			}
			defer func() { require.NoError(b, e.Close()) }()
			l, err := e.ListenStream("127.0.0.1:0")
			require.NoError(b, err)
			churn(b, l, func() (net.Conn, error) { return e.DialStream(b.Context(), l.Addr().String()) })
		})
	}
}

func churn(b *testing.B, l net.Listener, dial func() (net.Conn, error)) {
	var serving sync.WaitGroup
	serving.Go(func() {
		for c, err := l.Accept(); err == nil; c, err = l.Accept() {
			serving.Go(func() {
				_, _ = io.CopyBuffer(struct{ io.Writer }{c}, struct{ io.Reader }{c}, make([]byte, 256)) // the client checks
				_ = c.Close()
			})
		}
	})
	request := make([]byte, 256)
	b.ReportAllocs()
	for b.Loop() {
		c, err := dial()
		require.NoError(b, err)
		_, err = c.Write(request)
		require.NoError(b, err)
		_, err = io.ReadFull(c, request)
		require.NoError(b, err)
		require.NoError(b, c.Close())
	}
	require.NoError(b, l.Close())
	serving.Wait()
}
