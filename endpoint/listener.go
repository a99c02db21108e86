package endpoint

import (
	"container/list"
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/weft/weft/endpoint/internal/handshake"
)

const (
	// maxBacklog bounds the connections that have passed the handshake and wait for Accept.
	maxBacklog = 4096
	// maxHandshakes bounds those under way. One more ends the oldest, so that silent
	// connections cannot keep a peer out.
	maxHandshakes = 2048
	acceptPause   = 10 * time.Millisecond
)

var errCrowdedOut = errors.New("too many newer handshakes are under way")

// A Listener takes connections. Handshakes run in the background, so a slow, silent
// or foreign client holds up no other.
type Listener struct {
	endpoint  *Endpoint
	tcp       *net.TCPListener
	side      handshake.Config
	life      context.Context
	endLife   context.CancelCauseFunc
	timeouts  *handshake.Timeouts
	tasks     sync.WaitGroup
	closeOnce sync.Once
	backlog   chan *Conn

	mu         sync.Mutex
	handshakes list.List // of their context.CancelCauseFunc, oldest first
}

// Listen listens on addr, a host:port as for net.Listen. With a host, no transport opens a
// port on any other address, except on devices that Config.Devices names.
func (e *Endpoint) Listen(addr string) (*Listener, error) {
	l, err := e.listen("tcp", addr, false)
	return l, wrap("listen", addr, err)
}

func (e *Endpoint) listen(network, addr string, stream bool) (*Listener, error) {
	if config := e.config.HandshakeTLS; config != nil {
		if err := handshake.CheckListenerTLS(config); err != nil {
			return nil, err
		}
	}
	config := net.ListenConfig{KeepAlive: noKeepAlive}
	config.SetMultipathTCP(false) // no dialer asks for it, and it makes every accept dearer
	tcp, err := config.Listen(context.Background(), network, addr)
	if err != nil {
		return nil, err
	}
	l := &Listener{endpoint: e, tcp: tcp.(*net.TCPListener), backlog: make(chan *Conn, maxBacklog)}
	l.side = handshake.Config{Stream: stream, Confined: !tcp.Addr().(*net.TCPAddr).IP.IsUnspecified()}

	e.mu.Lock()
	defer e.mu.Unlock()
	if e.life.Err() != nil {
		return nil, errors.Join(net.ErrClosed, tcp.Close())
	}
	l.life, l.endLife = context.WithCancelCause(e.life)
	l.timeouts = handshake.NewTimeouts(l.life, e.config.PeerTimeout)
	e.listeners[l] = struct{}{}
	e.tasks.Add(1)
	l.tasks.Go(l.serve)
	return l, nil
}

func (l *Listener) serve() {
	for l.life.Err() == nil {
		raw, err := l.tcp.AcceptTCP()
		if err == nil {
			l.admit(raw)
		} else if !errors.Is(err, net.ErrClosed) { // out of descriptors, most likely
			l.endpoint.config.Logger.Warn("weft: cannot accept", "addr", l.Addr().String(), "cause", err)
			l.dropOldest()
			time.Sleep(acceptPause)
		}
	}
}

func (l *Listener) dropOldest() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if oldest := l.handshakes.Front(); oldest != nil {
		l.handshakes.Remove(oldest).(context.CancelCauseFunc)(errCrowdedOut)
	}
}

func (l *Listener) admit(raw *net.TCPConn) {
	ctx, cancel := context.WithCancelCause(l.timeouts.Start())
	l.mu.Lock()
	entry, underWay := l.handshakes.PushBack(cancel), l.handshakes.Len()
	l.mu.Unlock()
	if underWay > maxHandshakes {
		l.dropOldest()
	}
	side := l.side
	if len(l.backlog)+underWay > maxBacklog {
		side.Refusal = "too many connections are waiting for Accept"
	}
	l.tasks.Go(func() {
		defer cancel(nil)
		peer := raw.RemoteAddr()
		if c, err := l.endpoint.connect(ctx, raw, side); err != nil {
			l.endpoint.refused(peer, err)
		} else {
			l.enqueue(c)
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		l.handshakes.Remove(entry)
	})
}

func (l *Listener) enqueue(c *Conn) {
	select {
	case l.backlog <- c:
	case <-l.life.Done():
		_ = c.Close() // nothing was sent on it
	}
}

// Accept returns the next peer that has passed the handshake.
func (l *Listener) Accept(ctx context.Context) (*Conn, error) {
	for ctx.Err() == nil && l.life.Err() == nil {
		select {
		case c := <-l.backlog:
			return c, nil
		case <-ctx.Done():
		case <-l.life.Done():
		}
	}
	if l.life.Err() != nil {
		return nil, wrap("accept", l.Addr().String(), net.ErrClosed)
	}
	return nil, wrap("accept", l.Addr().String(), ctx.Err())
}

// Addr returns the address that peers dial.
func (l *Listener) Addr() net.Addr { return l.tcp.Addr() }

// Close stops listening and closes the connections that Accept has not returned. Others live on.
func (l *Listener) Close() (err error) {
	l.closeOnce.Do(func() {
		l.endLife(net.ErrClosed)
		err = l.tcp.Close()
		l.tasks.Wait()
		_ = closeAll(l.unaccepted()) // nothing was sent on them
		e := l.endpoint
		e.mu.Lock()
		defer e.mu.Unlock()
		delete(e.listeners, l)
		e.tasks.Done()
	})
	return wrap("close", l.Addr().String(), err)
}

func (l *Listener) unaccepted() (closes []func() error) {
	for {
		select {
		case c := <-l.backlog:
			closes = append(closes, c.Close)
		default:
			return closes
		}
	}
}
