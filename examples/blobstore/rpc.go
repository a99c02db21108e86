package main

import (
	"context"
	"encoding/json"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/weft/weft/examples/internal/job"
	"github.com/weft/weft/mr"
)

// This file stands in for what protoc would generate, so that the example needs no tools.

// A request names an object and the client's buffer for it. In a .proto file, Buffer would be
// a bytes field that holds Remote.MarshalBinary.
type request struct {
	Key    uint64
	Buffer mr.Remote
}

// A method returns the body of the reply. Only GetInline has one.
type method func(context.Context, request) ([]byte, error)

// window keeps HTTP/2's flow control from slowing the plain gRPC that this is compared with.
const window = 16 << 20

func newServer(methods map[string]method) *grpc.Server {
	service := grpc.ServiceDesc{ServiceName: "Store"}
	for name, run := range methods {
		handle := func(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
			var message wrapperspb.BytesValue
			if err := decode(&message); err != nil {
				return nil, err
			}
			var r request
			if err := json.Unmarshal(message.Value, &r); err != nil {
				return nil, err
			}
			body, err := run(ctx, r)
			return wrapperspb.Bytes(body), err
		}
		service.Methods = append(service.Methods, grpc.MethodDesc{MethodName: name, Handler: handle})
	}
	server := grpc.NewServer(grpc.WaitForHandlers(true), grpc.NumStreamWorkers(workers),
		grpc.InitialWindowSize(window), grpc.InitialConnWindowSize(window))
	server.RegisterService(&service, nil)
	return server
}

type client struct{ *grpc.ClientConn }

// newClient connects with dial, or over TCP if that is nil. Its calls wait for a server that is down.
func newClient(addr string, dial func(context.Context, string) (net.Conn, error)) client {
	retry := backoff.Config{BaseDelay: 10 * time.Millisecond, Multiplier: 1.6, MaxDelay: time.Second}
	return client{job.Must(grpc.NewClient("passthrough:///"+addr,
		grpc.WithContextDialer(dial),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: retry, MinConnectTimeout: patience}),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithInitialWindowSize(window), grpc.WithInitialConnWindowSize(window),
		grpc.WithDefaultCallOptions(grpc.WaitForReady(true))))}
}

func (c client) call(ctx context.Context, method string, r request) ([]byte, error) {
	var reply wrapperspb.BytesValue
	err := c.Invoke(ctx, "/Store/"+method, wrapperspb.Bytes(job.Must(json.Marshal(r))), &reply)
	return reply.Value, err
}
