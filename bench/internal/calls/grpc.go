package calls

import (
	"context"
	"errors"
	"io"
	"net"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/weft/weft/bench/internal/job"
	"github.com/weft/weft/bench/internal/units"
	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/endpoint/weftgrpc"
)

// GRPCWindow keeps HTTP/2's flow control from being what is measured.
const GRPCWindow = 16 * units.MiB

// register and stub do what protoc would generate for `rpc Call(BytesValue) returns (BytesValue)`.
func register(server grpc.ServiceRegistrar, answer Answer) {
	call := func(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
		request := new(wrapperspb.BytesValue)
		if err := decode(request); err != nil {
			return nil, err
		}
		reply, err := answer(ctx, request.Value)
		return wrapperspb.Bytes(reply), err
	}
	server.RegisterService(&grpc.ServiceDesc{ServiceName: serviceName, Methods: []grpc.MethodDesc{{MethodName: methodName, Handler: call}}}, nil)
}

type stub struct {
	conn grpc.ClientConnInterface
	io.Closer
}

func (s stub) Call(ctx context.Context, _ int, request, _ []byte) ([]byte, error) {
	reply := new(wrapperspb.BytesValue)
	err := s.conn.Invoke(ctx, fullMethod, wrapperspb.Bytes(request), reply, grpc.StaticMethod())
	return reply.Value, err
}

func serveGRPC(spec job.Spec, listener net.Listener, answer Answer) Server {
	server := grpc.NewServer(grpc.MaxRecvMsgSize(spec.Size+overhead), grpc.MaxConcurrentStreams(uint32(spec.Goroutines)+1),
		grpc.InitialWindowSize(GRPCWindow), grpc.InitialConnWindowSize(GRPCWindow), grpc.WaitForHandlers(true))
	register(server, answer)
	go func() { _ = server.Serve(listener) }()
	return server.Stop
}

func newGRPC(spec job.Spec, stream net.Conn) (Client, error) {
	var used atomic.Bool
	conn, err := grpc.NewClient("passthrough:///weftbench",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithInitialWindowSize(GRPCWindow), grpc.WithInitialConnWindowSize(GRPCWindow),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(spec.Size+overhead)),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			if used.Swap(true) {
				return nil, errors.New("the stream has ended")
			}
			return stream, nil
		}))
	if err != nil {
		return nil, err
	}
	return stub{conn, conn}, nil
}

func serveWeftGRPC(spec job.Spec, listener *endpoint.Listener, answer Answer) Server {
	server := weftgrpc.NewServer(weftgrpc.MaxRecvMsgSize(spec.Size + overhead))
	register(server, answer)
	go func() { _ = server.Serve(listener) }()
	return server.Stop
}

func dialWeftGRPC(ctx context.Context, spec job.Spec, ep *endpoint.Endpoint, addr string) (Client, *endpoint.Conn, error) {
	client := weftgrpc.NewClient(ep, addr, weftgrpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(spec.Size+overhead)))
	conn, err := client.Connect(ctx)
	if err != nil {
		return nil, nil, errors.Join(err, client.Close())
	}
	return stub{client, client}, conn, nil
}
