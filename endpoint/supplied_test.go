package endpoint

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/certtest"
	"github.com/weft/weft/mr"
)

// pipes is a listener whose connections come from net.Pipe.
type pipes struct {
	dress  func(net.Conn) net.Conn
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

var errPipesClosed = errors.New("no more pipes")

func newPipes(dress func(net.Conn) net.Conn) *pipes {
	return &pipes{dress: dress, conns: make(chan net.Conn), closed: make(chan struct{})}
}

func (*pipes) Addr() net.Addr { return nil }

func (p *pipes) Accept() (net.Conn, error) {
	select {
	case conn := <-p.conns:
		return conn, nil
	case <-p.closed:
		return nil, errPipesClosed
	}
}

func (p *pipes) Close() error {
	p.once.Do(func() { close(p.closed) })
	return nil
}

func (p *pipes) dial(context.Context, string, string) (net.Conn, error) {
	near, far := net.Pipe()
	p.conns <- far
	return p.dress(near), nil
}

func asItIs(conn net.Conn) net.Conn { return conn }

// spartan has no deadlines, no local address, and a remote one that cannot be compared.
type spartan struct{ net.Conn }

type pathAddr []string

func (pathAddr) Network() string { return "hops" }
func (pathAddr) String() string  { return "here to there" }

func (spartan) LocalAddr() net.Addr              { return nil }
func (spartan) RemoteAddr() net.Addr             { return pathAddr{} }
func (spartan) SetDeadline(time.Time) error      { return errors.ErrUnsupported }
func (spartan) SetReadDeadline(time.Time) error  { return errors.ErrUnsupported }
func (spartan) SetWriteDeadline(time.Time) error { return errors.ErrUnsupported }

// inverting embeds a socket, whose descriptor must not be used.
type inverting struct{ *net.TCPConn }

func invert(p []byte) []byte {
	for i := range p {
		p[i] = ^p[i]
	}
	return p
}

func (c inverting) Write(p []byte) (int, error) { return c.TCPConn.Write(invert(bytes.Clone(p))) }

func (c inverting) Read(p []byte) (int, error) {
	n, err := c.TCPConn.Read(p)
	return len(invert(p[:n])), err
}

type dialFunc = func(context.Context, string, string) (net.Conn, error)

func dialling(t *testing.T, network, addr string) (net.Listener, dialFunc) {
	l, err := net.Listen(network, addr)
	require.NoError(t, err)
	return l, func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, l.Addr().String())
	}
}

var suppliers = map[string]func(*testing.T) (net.Listener, dialFunc){
	"pipe": func(*testing.T) (net.Listener, dialFunc) {
		p := newPipes(asItIs)
		return p, p.dial
	},
	"spartan": func(*testing.T) (net.Listener, dialFunc) {
		p := newPipes(func(conn net.Conn) net.Conn { return spartan{conn} })
		return p, p.dial
	},
	"tcp": func(t *testing.T) (net.Listener, dialFunc) { return dialling(t, "tcp", "127.0.0.1:0") },
	"unix": func(t *testing.T) (net.Listener, dialFunc) {
		return dialling(t, "unix", filepath.Join(t.TempDir(), "s"))
	},
	"proxy": func(t *testing.T) (net.Listener, dialFunc) { // a wrapper at one end, and a bare socket at the other
		l, dial := dialling(t, "tcp", "127.0.0.1:0")
		inverted, dialInverted := dialling(t, "tcp", "127.0.0.1:0")
		t.Cleanup(func() { require.NoError(t, inverted.Close()) })
		return l, func(ctx context.Context, _, _ string) (net.Conn, error) {
			near, err := dialInverted(ctx, "", "")
			require.NoError(t, err)
			in, err := inverted.Accept()
			require.NoError(t, err)
			out, err := dial(ctx, "", "")
			require.NoError(t, err)
			go relay(out, inverting{in.(*net.TCPConn)})
			go relay(inverting{in.(*net.TCPConn)}, out)
			return inverting{near.(*net.TCPConn)}, nil
		}
	},
}

func relay(to, from net.Conn) {
	_, _ = io.Copy(struct{ io.Writer }{to}, struct{ io.Reader }{from}) // the ends report what matters
	_ = to.Close()
}

func connectOver(t *testing.T, config Config, raw net.Listener, dial dialFunc) (e *Endpoint, connect func() (near, far *Conn)) {
	config.Dial = dial
	e = openOn(t, config)
	l, err := e.ListenOn(raw)
	require.NoError(t, err)
	return e, func() (near, far *Conn) {
		near, err := e.Dial(t.Context(), "any address")
		require.NoError(t, err)
		far, err = l.Accept(t.Context())
		require.NoError(t, err)
		return near, far
	}
}

func TestAnyConnCarriesEverything(t *testing.T) {
	socket, secrets := []string{"socket"}, certtest.Config("test")
	for kind, supply := range suppliers {
		for setting, config := range map[string]Config{
			"plain": {Transports: socket}, "handshake": {Transports: socket, HandshakeTLS: secrets}, "tls": {Transports: socket, TLS: secrets},
			"any transport": {Transports: []string{"shm", "socket"}},
		} {
			t.Run(kind+"/"+setting, func(t *testing.T) {
				raw, dial := supply(t)
				e, connect := connectOver(t, config, raw, dial)
				near, far := connect()
				second, _ := connect()
				for _, conn := range []*Conn{near, far, second} {
					found, _ := e.ConnAt(conn.RemoteAddr())
					require.Same(t, conn, found)
				}
				_, found := e.ConnAt(pathAddr{})
				require.False(t, found)

				want := bytes.Repeat([]byte("0123456"), 200<<10)
				region, err := e.Register(make([]byte, len(want)), mr.RemoteRead|mr.RemoteWrite)
				require.NoError(t, err)
				got := make([]byte, len(want))
				require.NoError(t, errors.Join(near.Put(t.Context(), region.Remote(), want), near.Get(t.Context(), got, region.Remote())))
				require.True(t, bytes.Equal(want, got))
				go func() { assert.NoError(t, errors.Join(far.Send(t.Context(), want), far.Close())) }()
				got, err = near.RecvAppend(t.Context(), nil)
				require.NoError(t, err)
				require.True(t, bytes.Equal(want, got))
				_, err = near.Recv(t.Context(), nil)
				require.ErrorIs(t, err, io.EOF)
				<-far.Done()
			})
		}
	}
}

// gated holds up each Write while its mutex is locked.
type gated struct {
	net.Conn
	gate *sync.Mutex
}

func (g gated) Write(p []byte) (int, error) {
	g.gate.Lock()
	defer g.gate.Unlock()
	return g.Conn.Write(p)
}

func TestSendIsHonestAboutAStuckWrite(t *testing.T) {
	for name, secrets := range map[string]*tls.Config{"plain": nil, "tls": certtest.Config("test")} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var gate sync.Mutex
			p := newPipes(func(conn net.Conn) net.Conn { return gated{conn, &gate} })
			_, connect := connectOver(t, Config{Transports: []string{"socket"}, TLS: secrets}, p, p.dial)
			near, far := connect()
			send := func(text string) error {
				ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
				defer cancel()
				return near.Send(ctx, []byte(text))
			}
			gate.Lock()
			handedOver, waiting := send("handed over"), send("waiting")
			gate.Unlock()
			require.ErrorContains(t, handedOver, "may still arrive")
			require.ErrorIs(t, waiting, context.DeadlineExceeded)
			require.NotContains(t, waiting.Error(), "may still arrive")
			require.NoError(t, near.Send(t.Context(), []byte("later")))
			for _, want := range []string{"handed over", "later"} {
				got, err := far.RecvAppend(t.Context(), nil)
				require.NoError(t, err)
				require.Equal(t, want, string(got))
			}
		})
	}
}

// dawdling returns from each Write well after the bytes have gone.
type dawdling struct{ net.Conn }

func (d dawdling) Write(p []byte) (int, error) {
	defer time.Sleep(2 * time.Millisecond)
	return d.Conn.Write(p)
}

func TestAnswerAndCloseDoNotOvertakeTheWrite(t *testing.T) {
	p := newPipes(func(conn net.Conn) net.Conn { return dawdling{conn} })
	e := openOn(t, Config{Transports: []string{"socket"}, Dial: p.dial})
	l, err := e.ListenStreamOn(p)
	require.NoError(t, err)
	go func() {
		for stream, err := l.Accept(); err == nil; stream, err = l.Accept() {
			_, _ = io.CopyN(stream, stream, 5) // the client checks
			_ = stream.Close()
		}
	}()
	const rounds = 10
	failures := 0
	for range rounds {
		stream, err := e.DialStream(t.Context(), "there")
		require.NoError(t, err)
		if _, err := io.WriteString(stream, "hello"); err != nil {
			failures++
		}
		answer, err := io.ReadAll(stream)
		require.NoError(t, errors.Join(err, stream.Close()))
		require.Equal(t, "hello", string(answer))
	}
	require.Less(t, failures, rounds/2, "on a loaded machine, a Write may now and then seem stuck")
}

func TestSuppliedPartsThatFail(t *testing.T) {
	dialWith := func(conn net.Conn, err error) error {
		dial := func(context.Context, string, string) (net.Conn, error) { return conn, err }
		_, err = openOn(t, Config{Dial: dial, PeerTimeout: 50 * time.Millisecond}).Dial(t.Context(), "there")
		return err
	}
	require.ErrorIs(t, dialWith(nil, errPipesClosed), errPipesClosed)
	require.ErrorContains(t, dialWith(nil, nil), "Config.Dial")
	near, deaf := net.Pipe()
	require.ErrorIs(t, dialWith(spartan{near}, nil), os.ErrDeadlineExceeded)
	_, err := deaf.Write([]byte{0})
	require.ErrorIs(t, err, io.ErrClosedPipe)

	e, p := openOn(t, Config{}), newPipes(asItIs)
	_, err = e.ListenOn(nil)
	require.ErrorContains(t, err, "nil")
	l, err := e.ListenStreamOn(p)
	require.NoError(t, err)
	require.NoError(t, p.Close())
	_, err = l.Accept()
	require.ErrorIs(t, err, errPipesClosed)
	require.NoError(t, errors.Join(l.Close(), e.Close()))

	p = newPipes(asItIs)
	_, err = e.ListenOn(p)
	require.ErrorIs(t, err, net.ErrClosed)
	_, err = p.Accept()
	require.ErrorIs(t, err, errPipesClosed)
}
