package workload

import (
	"context"
	"errors"
	"net"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/weft/weft/bench/internal/job"
	"github.com/weft/weft/bench/internal/meter"
	"github.com/weft/weft/bench/internal/pattern"
	"github.com/weft/weft/bench/internal/units"
	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/mr"
)

const (
	grpcService = "weftbench.Bytes"
	grpcMethod  = "Call"
	// grpcWindow keeps HTTP/2's flow control from being what is measured.
	grpcWindow   = 16 * units.MiB
	grpcOverhead = units.KiB
)

// objectSeed is the seed of the object that the server hands out.
var objectSeed = pattern.Seed(0, 0)

// serveGRPC runs an unmodified gRPC server on stream until the job ends.
func (p *passive) serveGRPC(stream net.Conn) error {
	s := p.spec
	object, err := p.allocate(s.PeerMemory, s.Size, false)
	if err != nil {
		return err
	}
	content := object.at(0, s.Size).bytes()
	pattern.Fill(content, objectSeed)

	call := func(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
		asked := new(wrapperspb.BytesValue)
		switch err := decode(asked); {
		case err != nil:
			return nil, err
		case s.Op == job.Blob:
			return new(wrapperspb.BytesValue), putTo(ctx, stream, asked.Value, content)
		case s.Mode == job.Latency:
			return asked, nil
		}
		return wrapperspb.Bytes(content), nil
	}
	server := grpc.NewServer(grpc.MaxRecvMsgSize(s.Size+grpcOverhead), grpc.MaxConcurrentStreams(uint32(s.Goroutines)+1),
		grpc.InitialWindowSize(grpcWindow), grpc.InitialConnWindowSize(grpcWindow), grpc.WaitForHandlers(true))
	server.RegisterService(&grpc.ServiceDesc{
		ServiceName: grpcService,
		Methods:     []grpc.MethodDesc{{MethodName: grpcMethod, Handler: call}},
	}, nil)
	go func() { _ = server.Serve(newOneConn(stream)) }() // a failure shows in the client's calls
	p.onClose(func() error { server.Stop(); return nil })
	return nil
}

func putTo(ctx context.Context, stream net.Conn, handle, content []byte) error {
	var dst mr.Remote
	if err := dst.UnmarshalBinary(handle); err != nil {
		return err
	}
	return stream.(*endpoint.Stream).Conn().Put(ctx, dst, content) // Resolve allows Blob on nothing else
}

func (c *client) grpcSteps(stream net.Conn) ([]meter.Step, error) {
	s, unused := c.spec, newOneConn(stream)
	conn, err := grpc.NewClient("passthrough:///weftbench",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithInitialWindowSize(grpcWindow), grpc.WithInitialConnWindowSize(grpcWindow),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(s.Size+grpcOverhead)),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			select {
			case stream := <-unused.conn:
				return stream, nil
			default:
				return nil, errors.New("the stream has ended")
			}
		}))
	if err != nil {
		return nil, err
	}
	c.onClose(conn.Close)
	memory, err := c.allocate(s.Memory, s.Goroutines*s.Size, s.Op == job.Blob)
	if err != nil {
		return nil, err
	}
	var steps []meter.Step
	for lane := range s.Goroutines {
		steps = append(steps, c.grpcStep(conn, lane, memory.at(lane*s.Size, s.Size)))
	}
	return steps, nil
}

// grpcStep returns one caller, which sends from b or has the server put to it.
func (c *client) grpcStep(conn *grpc.ClientConn, lane int, b buffer) meter.Step {
	s, ask := c.spec, new(wrapperspb.BytesValue)
	echo := s.Op == job.GRPC && s.Mode == job.Latency
	if echo {
		ask.Value = b.bytes()
	} else if s.Op == job.Blob {
		ask.Value, _ = b.span().Remote().MarshalBinary() // never fails
	}
	var calls uint64
	return func() error {
		seed := objectSeed
		if calls++; s.Verify && echo {
			seed = pattern.Seed(lane, calls)
			pattern.Fill(b.bytes(), seed)
		} else if s.Verify {
			pattern.Fill(b.bytes(), ^seed)
		}
		reply := new(wrapperspb.BytesValue)
		switch err := conn.Invoke(c.ctx, "/"+grpcService+"/"+grpcMethod, ask, reply); {
		case err != nil || !s.Verify:
			return err
		case s.Op == job.Blob:
			return b.check(seed)
		case len(reply.Value) != s.Size:
			return wrongSize(len(reply.Value), s.Size)
		}
		return pattern.Check(reply.Value, seed)
	}
}

// A oneConn is a listener that has one connection, made already.
type oneConn struct {
	conn   chan net.Conn
	addr   net.Addr
	closed chan struct{}
	once   sync.Once
}

func newOneConn(conn net.Conn) *oneConn {
	l := &oneConn{conn: make(chan net.Conn, 1), addr: conn.LocalAddr(), closed: make(chan struct{})}
	l.conn <- conn
	return l
}

func (l *oneConn) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conn:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *oneConn) Addr() net.Addr { return l.addr }

func (l *oneConn) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}
