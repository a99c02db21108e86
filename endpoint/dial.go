package endpoint

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"

	"github.com/weft/weft/endpoint/internal/handshake"
	"github.com/weft/weft/endpoint/internal/session"
)

// Dial connects to the listener at addr, a host:port, over the best path that works between the two.
func (e *Endpoint) Dial(ctx context.Context, addr string) (*Conn, error) {
	c, err := e.dial(ctx, addr, false)
	return c, wrap("dial", addr, err)
}

func (e *Endpoint) dial(ctx context.Context, addr string, stream bool) (*Conn, error) {
	if err := e.begin(); err != nil {
		return nil, err
	}
	defer e.tasks.Done()
	attempt, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(e.life, func() { cancel(net.ErrClosed) })()

	raw, err := (&net.Dialer{Timeout: e.config.PeerTimeout}).DialContext(attempt, "tcp", addr)
	var c *Conn
	if err == nil {
		host, _, _ := net.SplitHostPort(addr)
		c, err = e.connect(attempt, raw.(*net.TCPConn), handshake.Config{Dialer: true, Host: host, Stream: stream})
	}
	switch {
	case err == nil:
		return c, nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case e.life.Err() != nil:
		return nil, net.ErrClosed
	case errors.Is(err, syscall.ECONNREFUSED):
		return nil, fmt.Errorf("%w: start a listener there, or check the address", err)
	}
	return nil, err
}

// connect takes over raw and runs the handshake on it. The caller is a task.
func (e *Endpoint) connect(ctx context.Context, raw *net.TCPConn, side handshake.Config) (*Conn, error) {
	c := &Conn{local: raw.LocalAddr(), remote: raw.RemoteAddr(), peer: raw.RemoteAddr().String()}
	side.RequireRDMA, side.PeerTimeout, side.TLS = e.config.RequireRDMA, e.config.PeerTimeout, e.config.HandshakeTLS
	side.Table, side.Transports = e.table, e.transports
	result, err := handshake.Run(ctx, raw, side)
	if noPath, ok := errors.AsType[*handshake.NoPath](err); ok {
		unusable, _ := e.unusable()
		noPath.Rejected = append(noPath.Rejected, unusable...)
	}
	if err != nil {
		return nil, err
	}
	c.path, c.tls = e.pathOf(result), result.TLS
	c.session, err = session.New(session.Config{
		Link: result.Link, Control: result.Control, Table: e.table, Peer: result.Peer,
		PeerTimeout: e.config.PeerTimeout, Heartbeat: e.config.heartbeat(result.PeerTimeout), EarlyBytes: e.config.EarlyBytes,
		Ended: func(cause error) { e.forget(c, cause) },
	})
	if err != nil {
		return nil, err
	}

	e.mu.Lock()
	e.tasks.Add(1)
	e.conns[c.remote] = c
	e.history.opened(c.path)
	c.session.Start()
	tooLate := e.life.Err() != nil
	e.mu.Unlock()
	if tooLate {
		return nil, errors.Join(net.ErrClosed, c.Close())
	}
	e.logPath(c)
	return c, nil
}

// forget is told of the end of every session.
func (e *Endpoint) forget(c *Conn, cause error) {
	defer e.tasks.Done()
	e.mu.Lock()
	delete(e.conns, c.remote)
	e.history.ended(c, cause)
	e.mu.Unlock()
	if cause != nil {
		e.config.Logger.Warn("weft: peer lost", "peer", c.peer, "transport", c.path.Transport, "cause", cause)
	}
}
