package workload

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/weft/weft/bench/internal/job"
	"github.com/weft/weft/bench/internal/meter"
	"github.com/weft/weft/endpoint"
)

// listenForStream listens, on the address that the client has already reached, for the job's one net.Conn.
func (p *passive) listenForStream() (where string, err error) {
	host, _, err := net.SplitHostPort(p.conn.LocalAddr().String())
	if err != nil {
		return "", err
	}
	switch addr := net.JoinHostPort(host, "0"); p.spec.Transport {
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
	stream, err := listener.Accept()
	if err != nil {
		return err
	}
	p.own(stream)
	if p.spec.Op == job.Stream {
		p.link = &streamLink{conn: stream}
		return nil
	}
	return p.serveGRPC(stream)
}

// own closes stream with the job, which is how a cancellation reaches its calls.
func (e *end) own(stream net.Conn) {
	context.AfterFunc(e.ctx, func() { _ = stream.Close() })
	e.onClose(stream.Close)
}

// setUpStream dials what the server has offered. It returns steps only for gRPC.
func (c *client) setUpStream(where string) (steps []meter.Step, err error) {
	host, _, err := net.SplitHostPort(c.conn.RemoteAddr().String())
	if err != nil {
		return nil, err
	}
	var stream net.Conn
	dialer := net.Dialer{Timeout: setupTimeout}
	switch addr := net.JoinHostPort(host, where); c.spec.Transport {
	case job.GoUnix:
		stream, err = dialer.DialContext(c.ctx, "unix", where)
	case job.GoTCP:
		stream, err = dialer.DialContext(c.ctx, "tcp", addr)
	default:
		stream, err = c.ep.DialStream(c.ctx, addr)
	}
	if err != nil {
		return nil, errors.Join(err, errors.New("a stream needs a second port, which the server chooses"))
	}
	c.own(stream)
	c.pathConn = nil
	if ours, ok := stream.(*endpoint.Stream); ok {
		c.pathConn = ours.Conn()
	}
	if c.spec.Op == job.Stream {
		c.link = &streamLink{conn: stream}
		return nil, nil
	}
	return c.grpcSteps(stream)
}
