package endpoint

import (
	"context"
	"io"
	"net"
	"sync"
	"time"

	"github.com/weft/weft/endpoint/internal/session"
	"github.com/weft/weft/endpoint/internal/wire"
)

// ListenStream is Listen for peers that call DialStream. Accept returns a *[Stream].
func (e *Endpoint) ListenStream(addr string) (net.Listener, error) {
	l, err := e.listen(addr, true)
	if err != nil {
		return nil, wrap("listen", addr, err)
	}
	return streamListener{l}, nil
}

type streamListener struct{ *Listener }

func (l streamListener) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept(context.Background())
	if err != nil {
		return nil, err
	}
	return newStream(c), nil
}

// DialStream is Dial to a ListenStream. It returns a *[Stream], and suits grpc.WithContextDialer.
func (e *Endpoint) DialStream(ctx context.Context, addr string) (net.Conn, error) {
	c, err := e.dial(ctx, addr, true)
	if err != nil {
		return nil, wrap("dial", addr, err)
	}
	return newStream(c), nil
}

// A Stream is a [net.Conn] over a [Conn]. Its bytes and that Conn's messages are apart.
type Stream struct {
	conn        *Conn
	read, write deadline
}

func newStream(c *Conn) *Stream {
	s := &Stream{conn: c}
	s.read.renew()
	s.write.renew()
	return s
}

// Conn returns the connection under the stream, for Put, Get and the rest.
// Closing either closes both.
func (s *Stream) Conn() *Conn { return s.conn }

// Read reads what has arrived, and waits only if that is nothing.
func (s *Stream) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	n, _, err := s.conn.session.Recv(s.read.context(), session.Match{Class: wire.Stream}, p)
	return n, s.conn.wrap("read", err)
}

// Write writes all of p, with no other Write in between, or says how much.
func (s *Stream) Write(p []byte) (int, error) {
	n, err := s.conn.session.Send(s.write.context(), wire.Stream, 0, p)
	return n, s.conn.wrap("write", err)
}

// copyBuffers are as large as the parts of a stream, so that each goes straight into one.
var copyBuffers = sync.Pool{New: func() any { return new([session.StreamPart]byte) }}

func copyThrough(w io.Writer, r io.Reader) (int64, error) {
	buffer := copyBuffers.Get().(*[session.StreamPart]byte)
	defer copyBuffers.Put(buffer)
	return io.CopyBuffer(struct{ io.Writer }{w}, struct{ io.Reader }{r}, buffer[:])
}

// ReadFrom writes all that r has.
func (s *Stream) ReadFrom(r io.Reader) (int64, error) { return copyThrough(s, r) }

// WriteTo reads into w until the stream ends.
func (s *Stream) WriteTo(w io.Writer) (int64, error) { return copyThrough(w, s) }

// CloseWrite gives the peer io.EOF after what has been written. Reading goes on.
func (s *Stream) CloseWrite() error { return s.conn.wrap("close write", s.conn.session.CloseWrite()) }

// Close is [Conn.Close].
func (s *Stream) Close() error {
	s.read.stop()
	s.write.stop()
	return s.conn.Close()
}

// LocalAddr returns this side's address in the handshake.
func (s *Stream) LocalAddr() net.Addr { return s.conn.local }

// RemoteAddr returns the peer's address in the handshake. [Endpoint.ConnAt] takes it.
func (s *Stream) RemoteAddr() net.Addr { return s.conn.remote }

// SetDeadline sets both deadlines.
func (s *Stream) SetDeadline(t time.Time) error {
	s.read.set(t)
	s.write.set(t)
	return nil
}

// SetReadDeadline ends present and future reads at t, or never if t is zero.
func (s *Stream) SetReadDeadline(t time.Time) error {
	s.read.set(t)
	return nil
}

// SetWriteDeadline ends present and future writes at t, or never if t is zero.
func (s *Stream) SetWriteDeadline(t time.Time) error {
	s.write.set(t)
	return nil
}
