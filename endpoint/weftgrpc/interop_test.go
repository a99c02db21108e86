package weftgrpc_test

import (
	"bufio"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/interop"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/reflection"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/endpoint/weftgrpc"
)

// serveOn makes the test binary an interop server on the transport that it names.
const serveOn = "WEFTGRPC_TEST_SERVE_ON"

func TestMain(m *testing.M) {
	if transport := os.Getenv(serveOn); transport == "" {
		os.Exit(m.Run())
	} else if err := serveInterop(transport); err != nil {
		log.Fatal(err)
	}
}

// serveInterop prints its address, and serves until its input ends.
func serveInterop(transport string) error {
	ep, err := endpoint.Open(endpoint.Config{Transports: []string{transport}})
	if err != nil {
		return err
	}
	listener, err := ep.Listen(loopback)
	if err != nil {
		return err
	}
	server := weftgrpc.NewServer()
	pb.RegisterTestServiceServer(server, interop.NewTestServer())
	fmt.Println(listener.Addr())
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		server.GracefulStop()
	}()
	return server.Serve(listener)
}

// dialInterop returns a client of another process.
func dialInterop(t testing.TB, transport string) *weftgrpc.Client {
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.Command(self)
	cmd.Env, cmd.Stderr = append(os.Environ(), serveOn+"="+transport, "GORACE=atexit_sleep_ms=0"), os.Stderr
	leash, err := cmd.StdinPipe()
	require.NoError(t, err)
	output, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		assert.NoError(t, leash.Close())
		assert.NoError(t, cmd.Wait())
	})
	addr, err := bufio.NewReader(output).ReadString('\n')
	require.NoError(t, err)
	client := weftgrpc.NewClient(open(t, endpoint.Config{}, transport), strings.TrimSpace(addr))
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// A case that fails ends the process, with the reason.
func TestInterop(t *testing.T) {
	onWeft(t, func(r *rig) {
		conn := dialInterop(r, r.transport)
		client := pb.NewTestServiceClient(conn)
		interop.DoEmptyUnaryCall(r.ctx, client)
		interop.DoLargeUnaryCall(r.ctx, client)
		interop.DoClientStreaming(r.ctx, client)
		interop.DoServerStreaming(r.ctx, client)
		interop.DoPingPong(r.ctx, client)
		interop.DoEmptyStream(r.ctx, client)
		interop.DoCustomMetadata(r.ctx, client)
		interop.DoStatusCodeAndMessage(r.ctx, client)
		interop.DoSpecialStatusMessage(r.ctx, client)
		interop.DoUnimplementedService(r.ctx, pb.NewUnimplementedServiceClient(conn))
		interop.DoUnimplementedMethod(r.ctx, conn.ClientConn())
		for range 50 { // these race with the server
			interop.DoTimeoutOnSleepingServer(r.ctx, client)
			interop.DoCancelAfterBegin(r.ctx, client)
			interop.DoCancelAfterFirstResponse(r.ctx, client)
		}
		under, err := conn.Connect(r.ctx)
		require.NoError(r, err)
		assert.Equal(r, r.transport, under.Path().Transport)
	})
}

func TestOneHealthServiceOnBothKindsOfServer(t *testing.T) {
	onWeft(t, func(r *rig) {
		service := health.NewServer()
		service.SetServingStatus("store", healthpb.HealthCheckResponse_SERVING)
		plain := &rig{T: r.T, ctx: r.ctx, transport: original, addr: loopback}
		var watches []healthpb.Health_WatchClient
		for _, r := range []*rig{r, plain} {
			r.start(setup{register: func(s server) { healthpb.RegisterHealthServer(s, service) }})
			client := healthpb.NewHealthClient(r.conn)
			checked, err := client.Check(r.ctx, &healthpb.HealthCheckRequest{Service: "store"})
			require.NoError(r, err)
			assert.Equal(r, healthpb.HealthCheckResponse_SERVING, checked.Status)
			_, err = client.Check(r.ctx, &healthpb.HealthCheckRequest{Service: "nonesuch"})
			assert.Equal(r, codes.NotFound, status.Code(err))
			watch, err := client.Watch(r.ctx, &healthpb.HealthCheckRequest{Service: "store"})
			require.NoError(r, err)
			watches = append(watches, watch)
		}
		for _, want := range []healthpb.HealthCheckResponse_ServingStatus{healthpb.HealthCheckResponse_SERVING, healthpb.HealthCheckResponse_NOT_SERVING} {
			for _, watch := range watches {
				seen, err := watch.Recv()
				require.NoError(r, err)
				assert.Equal(r, want, seen.Status)
			}
			service.Shutdown()
		}
	})
}

func TestReflection(t *testing.T) {
	asOnGRPC(t, func(r *rig) {
		r.start(setup{register: func(s server) { reflection.RegisterV1(s) }})
		stream, err := reflectionpb.NewServerReflectionClient(r.conn).ServerReflectionInfo(r.ctx)
		require.NoError(r, err)
		require.NoError(r, stream.Send(&reflectionpb.ServerReflectionRequest{MessageRequest: &reflectionpb.ServerReflectionRequest_ListServices{}}))
		listed, err := stream.Recv()
		require.NoError(r, err)
		services := listed.GetListServicesResponse().GetService()
		require.Len(r, services, 2)
		assert.Equal(r, "grpc.testing.TestService", services[1].Name)
		assert.Len(r, r.server.GetServiceInfo()["grpc.testing.TestService"].Methods, 8)
	})
}

// BenchmarkGeneratedStubs times 64 B each way, between two processes.
func BenchmarkGeneratedStubs(b *testing.B) {
	for _, transport := range transports() {
		for _, callers := range []int{1, 64} {
			b.Run(fmt.Sprintf("%s/%d", transport, callers), func(b *testing.B) {
				client, ask := pb.NewTestServiceClient(dialInterop(b, transport)), &request{Payload: payload(64), ResponseSize: 64}
				failures := make(chan error)
				b.ReportAllocs()
				b.ResetTimer()
				for range callers {
					go func() {
						var err error
						for i := 0; i < b.N && err == nil; i += callers {
							_, err = client.UnaryCall(b.Context(), ask)
						}
						failures <- err
					}()
				}
				for range callers {
					require.NoError(b, <-failures)
				}
			})
		}
	}
}
