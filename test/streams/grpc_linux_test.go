package streams

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/mr"
	h "github.com/weft/weft/test/internal/harness"
)

type service struct {
	pb.UnimplementedTestServiceServer
	ep *endpoint.Endpoint
}

func (service) UnaryCall(_ context.Context, r *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	return &pb.SimpleResponse{Payload: r.Payload}, nil
}

func (service) FullDuplexCall(stream pb.TestService_FullDuplexCallServer) error {
	for {
		r, err := stream.Recv()
		if err == nil {
			err = stream.Send(&pb.StreamingOutputCallResponse{Payload: r.Payload})
		}
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// CacheableUnaryCall takes a handle as its payload, and reverses the caller's memory.
func (s service) CacheableUnaryCall(ctx context.Context, r *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	var handle mr.Remote
	if err := handle.UnmarshalBinary(r.Payload.Body); err != nil {
		return nil, err
	}
	caller, _ := peer.FromContext(ctx)
	conn, ok := s.ep.ConnAt(caller.Addr)
	if !ok {
		return nil, errors.New("ConnAt does not know the caller")
	}
	data := make([]byte, handle.Len())
	err := conn.Get(ctx, data, handle)
	if slices.Reverse(data); err == nil {
		err = conn.Put(ctx, handle, data)
	}
	if errors.Is(err, mr.ErrAccess) {
		return nil, status.Error(codes.PermissionDenied, err.Error())
	}
	return &pb.SimpleResponse{}, err
}

var grpcServer = h.NewFunc(func(s *h.Side, _ h.None) string {
	listener, server := listen(s), grpc.NewServer(grpc.WaitForHandlers(true))
	pb.RegisterTestServiceServer(server, service{ep: s.Endpoint})
	served := h.Go(func() error { return server.Serve(listener) })
	s.Cleanup(func() {
		server.Stop()
		assert.NoError(s, served())
	})
	return listener.Addr().String()
})

func grpcClient(t *h.Test, addr string) pb.TestServiceClient {
	conn, err := grpc.NewClient("passthrough:///"+addr,
		grpc.WithContextDialer(t.Endpoint.DialStream), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, conn.Close()) })
	return pb.NewTestServiceClient(conn)
}

func payload(i int) *pb.Payload {
	sizes := []int{0, 1, 64, 4096, 70_000, h.Scale(1<<20, 200_000)}
	return &pb.Payload{Body: h.Seed(i).Bytes(sizes[i%len(sizes)])}
}

func grpcUnary(t *h.Test) {
	addr, _ := start(t, grpcServer)
	client := grpcClient(t, addr)
	t.Together(h.Scale(16, 3), func(s *h.Side, caller int) {
		for i := caller; i < caller+6; i++ {
			reply, err := client.UnaryCall(s.Ctx, &pb.SimpleRequest{Payload: payload(i)})
			require.NoError(s, err)
			h.Equal(s, payload(i).Body, reply.Payload.Body)
		}
	})
	require.Positive(t, t.Endpoint.Stats().Transports[t.Transport].Send.Bytes)
}

func grpcStreaming(t *h.Test) {
	addr, server := start(t, grpcServer)
	client, messages := grpcClient(t, addr), h.Scale(60, 12)
	stream, err := client.FullDuplexCall(t.Ctx)
	require.NoError(t, err)
	sent := h.Go(func() error {
		for i := range messages {
			if err := stream.Send(&pb.StreamingOutputCallRequest{Payload: payload(i)}); err != nil {
				return err
			}
		}
		return stream.CloseSend()
	})
	for i := range messages {
		reply, err := stream.Recv()
		require.NoError(t, err)
		h.Equal(t, payload(i).Body, reply.Payload.Body)
	}
	_, err = stream.Recv()
	require.Equal(t, io.EOF, err)
	require.NoError(t, sent())

	stream, err = client.FullDuplexCall(t.Ctx)
	require.NoError(t, err)
	server.Kill()
	_, err = stream.Recv()
	require.Equal(t, codes.Unavailable, status.Code(err), err)
}

func grpcCarriesHandles(t *h.Test) {
	addr, _ := start(t, grpcServer)
	reverse := func(client pb.TestServiceClient, handle mr.Remote) error {
		body, err := handle.MarshalBinary()
		require.NoError(t, err)
		_, err = client.CacheableUnaryCall(t.Ctx, &pb.SimpleRequest{Payload: &pb.Payload{Body: body}})
		return err
	}
	other := t.Alloc(100, h.Everything).Remote()
	first := grpcClient(t, addr)
	require.NoError(t, reverse(first, other))

	t.Open(h.Config{})
	second, region := grpcClient(t, addr), t.Alloc(1<<20, h.Everything)
	want := h.Seed(3).Bytes(region.Len())
	copy(region.Bytes(), want)
	slices.Reverse(want[100:900_100])
	require.NoError(t, reverse(second, region.Remote().Slice(100, 900_000)))
	h.Equal(t, want, region.Bytes())

	require.Equal(t, codes.PermissionDenied, status.Code(reverse(second, other)), "another caller's handle")
	require.NoError(t, reverse(first, other))
}
