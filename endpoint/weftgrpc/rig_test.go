package weftgrpc_test

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"math"
	"net"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/endpoint/weftgrpc"
)

const (
	loopback = "127.0.0.1:0"
	// original stands for gRPC itself, on TCP, among the transports.
	original = "grpc"
	patience = time.Minute
)

func transports() []string {
	if runtime.GOOS == "linux" {
		return []string{"shm", "socket"}
	}
	return []string{"socket"}
}

type (
	request  = pb.SimpleRequest
	response = pb.SimpleResponse
	piece    = pb.StreamingOutputCallRequest
	answer   = pb.StreamingOutputCallResponse
	duplex   = pb.TestService_FullDuplexCallServer
)

// A service runs a test's functions.
type service struct {
	pb.UnimplementedTestServiceServer
	unary  func(context.Context, *request) (*response, error)
	duplex func(duplex) error
	input  func(pb.TestService_StreamingInputCallServer) error
	output func(*piece, pb.TestService_StreamingOutputCallServer) error
}

func (s *service) UnaryCall(ctx context.Context, r *request) (*response, error) {
	if s.unary == nil {
		return &response{Payload: r.Payload}, nil
	}
	return s.unary(ctx, r)
}

func (s *service) FullDuplexCall(stream duplex) error {
	if s.duplex == nil {
		return echo(stream)
	}
	return s.duplex(stream)
}

func (s *service) StreamingInputCall(stream pb.TestService_StreamingInputCallServer) error {
	return s.input(stream)
}

func (s *service) StreamingOutputCall(r *piece, stream pb.TestService_StreamingOutputCallServer) error {
	return s.output(r, stream)
}

func echo(stream duplex) error {
	for {
		r, err := stream.Recv()
		if err == nil {
			err = stream.Send(&answer{Payload: r.Payload})
		}
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func payload(size int) *pb.Payload {
	const unit = "0123456789abc"
	return &pb.Payload{Body: bytes.Repeat([]byte(unit), size/len(unit)+1)[:size]}
}

// A setup is a service, and options that both kinds of server and client have.
type setup struct {
	service
	maxRecv, maxSend int
	serverUnary      []grpc.UnaryServerInterceptor // the last is given alone, and the others as a chain
	serverStream     []grpc.StreamServerInterceptor
	clientUnary      []grpc.UnaryClientInterceptor
	clientStream     []grpc.StreamClientInterceptor
	defaults         []grpc.CallOption
	register         func(server) // adds other services
}

func (s *setup) registerOn(server server) {
	if pb.RegisterTestServiceServer(server, &s.service); s.register != nil {
		s.register(server)
	}
}

type server interface {
	grpc.ServiceRegistrar
	GetServiceInfo() map[string]grpc.ServiceInfo
	Stop()
	GracefulStop()
}

type clientConn interface {
	grpc.ClientConnInterface
	io.Closer
}

// A rig is a server and a client, on weft or on gRPC.
type rig struct {
	*testing.T
	pb.TestServiceClient
	ctx       context.Context
	transport string
	addr      string
	server    server
	conn      clientConn
}

func on(t *testing.T, transports []string, test func(*rig)) {
	for _, transport := range transports {
		t.Run(transport, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			test(&rig{T: t, ctx: ctx, transport: transport, addr: loopback})
		})
	}
}

// onWeft runs test on each transport.
func onWeft(t *testing.T, test func(*rig)) { on(t, transports(), test) }

// asOnGRPC also runs test on gRPC itself, which shows that it expects the right thing.
func asOnGRPC(t *testing.T, test func(*rig)) { on(t, append(transports(), original), test) }

func open(t testing.TB, config endpoint.Config, transport string) *endpoint.Endpoint {
	config.Transports = []string{transport}
	ep, err := endpoint.Open(config)
	require.NoError(t, err)
	t.Cleanup(func() { _ = ep.Close() })
	return ep
}

// serve returns the address on which s serves until the test ends.
func serve(t testing.TB, s *weftgrpc.Server, ep *endpoint.Endpoint, addr string) string {
	listener, err := ep.Listen(addr)
	require.NoError(t, err)
	served := make(chan error, 1)
	go func() { served <- s.Serve(listener) }()
	t.Cleanup(func() {
		if s.Stop(); !t.Failed() {
			require.Contains(t, []error{nil, grpc.ErrServerStopped}, <-served)
		}
	})
	return listener.Addr().String()
}

func (r *rig) start(s setup) {
	r.serve(s)
	r.dial(s)
}

func split[T any](all []T) (chain []T, alone T) {
	if len(all) == 0 {
		return nil, alone
	}
	return all[:len(all)-1], all[len(all)-1]
}

func (r *rig) serve(s setup) {
	maxRecv, maxSend := cmp.Or(s.maxRecv, 4<<20), cmp.Or(s.maxSend, math.MaxInt32)
	unaryChain, unary := split(s.serverUnary)
	streamChain, stream := split(s.serverStream)
	if r.transport != original {
		server := weftgrpc.NewServer(weftgrpc.MaxRecvMsgSize(maxRecv), weftgrpc.MaxSendMsgSize(maxSend),
			weftgrpc.ChainUnaryInterceptor(unaryChain...), weftgrpc.UnaryInterceptor(unary),
			weftgrpc.ChainStreamInterceptor(streamChain...), weftgrpc.StreamInterceptor(stream))
		s.registerOn(server)
		r.server, r.addr = server, serve(r, server, open(r, endpoint.Config{}, r.transport), r.addr)
		return
	}
	server := grpc.NewServer(grpc.MaxRecvMsgSize(maxRecv), grpc.MaxSendMsgSize(maxSend),
		grpc.ChainUnaryInterceptor(unaryChain...), grpc.UnaryInterceptor(unary),
		grpc.ChainStreamInterceptor(streamChain...), grpc.StreamInterceptor(stream))
	s.registerOn(server)
	listener, err := net.Listen("tcp", r.addr)
	require.NoError(r, err)
	go func() { _ = server.Serve(listener) }()
	r.Cleanup(server.Stop)
	r.server, r.addr = server, listener.Addr().String()
}

func (r *rig) dial(s setup) {
	unaryChain, unary := split(s.clientUnary)
	streamChain, stream := split(s.clientStream)
	if r.transport != original {
		r.use(weftgrpc.NewClient(open(r, endpoint.Config{}, r.transport), r.addr, weftgrpc.WithDefaultCallOptions(s.defaults...),
			weftgrpc.WithChainUnaryInterceptor(unaryChain...), weftgrpc.WithUnaryInterceptor(unary),
			weftgrpc.WithChainStreamInterceptor(streamChain...), weftgrpc.WithStreamInterceptor(stream)))
		return
	}
	quickly := backoff.Config{BaseDelay: 10 * time.Millisecond, Multiplier: 1.6, MaxDelay: time.Second}
	conn, err := grpc.NewClient("passthrough:///"+r.addr, grpc.WithDefaultCallOptions(s.defaults...),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy(),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: quickly, MinConnectTimeout: patience}),
		grpc.WithChainUnaryInterceptor(unaryChain...), grpc.WithUnaryInterceptor(unary),
		grpc.WithChainStreamInterceptor(streamChain...), grpc.WithStreamInterceptor(stream))
	require.NoError(r, err)
	r.use(conn)
}

func (r *rig) use(conn clientConn) {
	r.conn, r.TestServiceClient = conn, pb.NewTestServiceClient(conn)
	r.Cleanup(func() { _ = conn.Close() })
}

// call makes a unary call with that many bytes.
func (r *rig) call(size int, options ...grpc.CallOption) error {
	_, err := r.UnaryCall(r.ctx, &request{Payload: payload(size)}, options...)
	return err
}

func (r *rig) duplex(options ...grpc.CallOption) pb.TestService_FullDuplexCallClient {
	stream, err := r.FullDuplexCall(r.ctx, options...)
	require.NoError(r, err)
	return stream
}

// stream is call on a stream: it sends one message, and returns the stream's outcome.
func (r *rig) stream(size int, options ...grpc.CallOption) error {
	stream, err := r.FullDuplexCall(r.ctx, options...)
	if err != nil {
		return err
	}
	if err := stream.Send(&piece{Payload: payload(size)}); err != nil && err != io.EOF {
		return err
	}
	require.NoError(r, stream.CloseSend())
	return drain(stream)
}

func drain(stream interface{ Recv() (*answer, error) }) error {
	for {
		if _, err := stream.Recv(); err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// bothWays has call and stream by name.
func (r *rig) bothWays() map[string]func(int, ...grpc.CallOption) error {
	return map[string]func(int, ...grpc.CallOption) error{"call": r.call, "stream": r.stream}
}

// handling returns a service whose calls and streams run f.
func handling(f func(ctx context.Context) error) service {
	return service{
		unary:  func(ctx context.Context, _ *request) (*response, error) { return &response{}, f(ctx) },
		duplex: func(stream duplex) error { return f(stream.Context()) },
	}
}

func await[T any](r *rig, c <-chan T) (value T) {
	r.Helper()
	select {
	case value = <-c:
	case <-r.ctx.Done():
		r.Fatal("waited in vain")
	}
	return value
}
