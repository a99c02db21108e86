package workload

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/weft/weft/bench/internal/calls"
	"github.com/weft/weft/bench/internal/job"
	"github.com/weft/weft/bench/internal/meter"
	"github.com/weft/weft/endpoint"
)

// withPort returns another port at the host of addr.
func withPort(addr net.Addr, port string) (string, error) {
	host, _, err := net.SplitHostPort(addr.String())
	return net.JoinHostPort(host, port), err
}

func needsPort(err error) error {
	return fmt.Errorf("%w; streams and calls need a second port, which the server chooses", err)
}

// listenForStream listens, on the address that the client has already reached, for the job's streams.
func (p *passive) listenForStream() (where string, err error) {
	addr, err := withPort(p.conn.LocalAddr(), "0")
	if err != nil {
		return "", err
	}
	switch p.spec.Transport {
	case job.GoUnix:
		where = filepath.Join(os.TempDir(), fmt.Sprintf("weftbench-%d-%d", os.Getpid(), time.Now().UnixNano()))
		p.streams, err = net.Listen("unix", where)
	case job.GoTCP:
		p.streams, err = net.Listen("tcp", addr)
	default:
		p.streams, err = p.ep.ListenStream(addr)
	}
	if err != nil {
		return "", err
	}
	p.onClose(p.streams.Close)
	if where == "" {
		_, where, err = net.SplitHostPort(p.streams.Addr().String())
	}
	return where, err
}

func (p *passive) acceptStream() error {
	listener := p.streams
	wait, cancel := context.WithTimeout(p.ctx, setupTimeout)
	defer cancel()
	context.AfterFunc(wait, func() { _ = listener.Close() })
	streams, err := p.openStreams(listener.Accept, tls.Server)
	switch {
	case err != nil:
		return err
	case p.spec.Op == job.Stream:
		p.link = &streamLink{conn: streams[0]}
	default:
		p.serveStreams(streams)
	}
	return nil
}

// openStreams opens as many as the job needs. They close with it, which is how a cancellation reaches their calls.
func (e *end) openStreams(open func() (net.Conn, error), secure func(net.Conn, *tls.Config) *tls.Conn) (streams []net.Conn, err error) {
	for range calls.Streams(e.spec) {
		stream, err := open()
		if err != nil {
			return nil, err
		}
		context.AfterFunc(e.ctx, func() { _ = stream.Close() })
		e.onClose(stream.Close)
		if streams = append(streams, stream); e.spec.TLS && e.spec.IsGo() {
			config, err := job.ThrowawayTLS()
			if err != nil {
				return nil, err
			}
			streams[len(streams)-1] = secure(stream, config)
		}
	}
	return streams, nil
}

// setUpStream dials what the server has offered. It returns steps only for calls.
func (c *client) setUpStream(where string) (steps []meter.Step, err error) {
	addr, err := withPort(c.conn.RemoteAddr(), where)
	if err != nil {
		return nil, err
	}
	dialer := net.Dialer{Timeout: setupTimeout}
	streams, err := c.openStreams(func() (net.Conn, error) {
		switch c.spec.Transport {
		case job.GoUnix:
			return dialer.DialContext(c.ctx, "unix", where)
		case job.GoTCP:
			return dialer.DialContext(c.ctx, "tcp", addr)
		}
		return c.ep.DialStream(c.ctx, addr)
	}, tls.Client)
	if err != nil {
		return nil, needsPort(err)
	}
	c.pathConn = nil
	if ours, ok := streams[0].(*endpoint.Stream); ok {
		c.pathConn = ours.Conn()
	}
	if c.spec.Op == job.Stream {
		c.link = &streamLink{conn: streams[0]}
		return nil, nil
	}
	caller, err := calls.OnStreams(c.spec, streams)
	if err != nil {
		return nil, err
	}
	return c.callSteps(caller)
}

// An accepted is a listener whose connections have been made already.
type accepted struct {
	conns  chan net.Conn
	addr   net.Addr
	closed chan struct{}
	once   sync.Once
}

func newAccepted(conns []net.Conn) *accepted {
	l := &accepted{conns: make(chan net.Conn, len(conns)), addr: conns[0].LocalAddr(), closed: make(chan struct{})}
	for _, conn := range conns {
		l.conns <- conn
	}
	return l
}

func (l *accepted) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *accepted) Addr() net.Addr { return l.addr }

func (l *accepted) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}
