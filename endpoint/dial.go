package endpoint

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"

	"github.com/weft/weft/endpoint/internal/handshake"
)

// noKeepAlive turns off TCP's own probes, as the handshake asks.
const noKeepAlive = -1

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

	raw, err := (&net.Dialer{Timeout: e.config.PeerTimeout, KeepAlive: noKeepAlive}).DialContext(attempt, "tcp", addr)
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
