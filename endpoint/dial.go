package endpoint

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"

	"github.com/weft/weft/endpoint/internal/handshake"
)

// noKeepAlive turns off TCP's own probes, as the handshake asks.
const noKeepAlive = -1

// Dial connects to the listener at addr, a host:port, over the best path that works between the two.
func (e *Endpoint) Dial(ctx context.Context, addr string) (*Conn, error) {
	c, err := e.dial(ctx, "tcp", addr, false)
	return c, wrap("dial", addr, err)
}

func (e *Endpoint) dial(ctx context.Context, network, addr string, stream bool) (*Conn, error) {
	if err := e.begin(); err != nil {
		return nil, err
	}
	defer e.tasks.Done()
	attempt, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)

	stop := e.cancelInTime(cancel)
	raw, err := e.dialTCP(attempt, network, addr)
	stop()
	var c *Conn
	if err == nil {
		defer e.cancelInTime(cancel)()
		host, _, _ := net.SplitHostPort(addr)
		c, err = e.connect(attempt, raw, handshake.Config{Dialer: true, Host: host, Stream: stream})
	} else if attempt.Err() != nil {
		err = fmt.Errorf("no answer within %v: %w", e.config.PeerTimeout, os.ErrDeadlineExceeded)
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

// cancelInTime calls cancel after PeerTimeout, or when the endpoint closes, unless it is stopped.
func (e *Endpoint) cancelInTime(cancel context.CancelCauseFunc) (stop func() bool) {
	timeout := e.timeouts.Start()
	return context.AfterFunc(timeout, func() { cancel(context.Cause(timeout)) })
}

func (e *Endpoint) dialTCP(ctx context.Context, network, addr string) (*net.TCPConn, error) {
	dialer := net.Dialer{KeepAlive: noKeepAlive}
	if _, err := netip.ParseAddrPort(addr); err != nil {
		dialer.Timeout = e.config.PeerTimeout // which package net divides among a name's addresses
	}
	raw, err := dialer.DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return raw.(*net.TCPConn), nil
}
