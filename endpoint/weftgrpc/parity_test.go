package weftgrpc_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/encoding"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// own leaves out the metadata that HTTP/2 adds.
func own(md metadata.MD) metadata.MD {
	md = md.Copy()
	for _, key := range []string{":authority", "content-type", "user-agent", "grpc-accept-encoding", "grpc-status-details-bin"} {
		delete(md, key)
	}
	return md
}

func (r *rig) hasCode(want codes.Code, err error, context ...any) {
	r.Helper()
	got, isStatus := status.FromError(err)
	assert.True(r, isStatus, "%v is no status", err)
	assert.Equal(r, want, got.Code(), "%v %v", err, context)
}

func TestMetadataArrivesWithEveryOutcome(t *testing.T) {
	asOnGRPC(t, func(r *rig) {
		r.start(setup{service: handling(func(ctx context.Context) error {
			md, _ := metadata.FromIncomingContext(ctx)
			assert.NoError(r, errors.Join(grpc.SetHeader(ctx, own(md)), grpc.SetHeader(ctx, metadata.Pairs("list", "c")),
				grpc.SetTrailer(ctx, metadata.Pairs("t", "1")), grpc.SetTrailer(ctx, metadata.Pairs("t", "2", "grpc-status", "9"))))
			if len(md["send"]) > 0 {
				assert.NoError(r, grpc.SendHeader(ctx, nil))
				r.hasCode(codes.Internal, grpc.SetHeader(ctx, metadata.Pairs("too", "late")))
				r.hasCode(codes.Internal, grpc.SendHeader(ctx, nil))
			}
			if len(md["fail"]) > 0 {
				return status.Error(codes.Aborted, "as asked")
			}
			return nil
		})})
		base := r.ctx
		for name, do := range r.bothWays() {
			for _, asked := range []metadata.MD{{}, {"send": {""}}, {"fail": {""}}, {"send": {""}, "fail": {""}}} {
				sent := metadata.Join(asked, metadata.MD{"list": {"a"}, "raw-bin": {"\x00\xff", ""}})
				r.ctx = metadata.AppendToOutgoingContext(metadata.NewOutgoingContext(base, sent), "LIST", "b", "grpc-timeout", "1n")
				var header, trailer metadata.MD
				err := do(0, grpc.Header(&header), grpc.Trailer(&trailer))
				assert.Equal(r, len(asked["fail"]) > 0, status.Code(err) == codes.Aborted, "%s %v: %v", name, asked, err)
				assert.Equal(r, metadata.Join(sent, metadata.MD{"list": {"b", "c"}}), own(header), name)
				assert.Equal(r, metadata.MD{"t": {"1", "2"}}, own(trailer), name)
			}
		}
	})
}

func TestBadMetadataIsRefused(t *testing.T) {
	asOnGRPC(t, func(r *rig) {
		r.start(setup{service: service{duplex: func(stream duplex) error { return stream.SetHeader(metadata.MD{"Upper": {"x"}}) }}})
		r.hasCode(codes.Internal, r.stream(0))
		base := r.ctx
		for _, md := range []metadata.MD{{"": {"x"}}, {"a b": {"x"}}, {"text": {"\n"}}, {"text": {"é"}}} {
			r.ctx = metadata.NewOutgoingContext(base, md)
			r.hasCode(codes.Internal, r.call(0), md)
		}
	})
}

func TestHeaderOfAStream(t *testing.T) {
	asOnGRPC(t, func(r *rig) {
		r.start(setup{service: service{duplex: func(stream duplex) error {
			switch first, _ := stream.Recv(); len(first.GetPayload().GetBody()) {
			case 0:
				return status.Error(codes.NotFound, "no header")
			case 1:
				return nil
			case 2:
				assert.NoError(r, stream.SendHeader(metadata.Pairs("early", "yes")))
			default:
				assert.NoError(r, stream.Send(&answer{Payload: first.Payload}))
			}
			return echo(stream)
		}}})
		for size, want := range []metadata.MD{nil, nil, {"early": {"yes"}}, {}} {
			stream := r.duplex()
			require.NoError(r, stream.Send(&piece{Payload: payload(size)}))
			var racing sync.WaitGroup
			racing.Go(func() { _, _ = stream.Header() })
			header, err := stream.Header() // which must not wait for a message, nor lose one
			require.NoError(r, err)
			if assert.Equal(r, want == nil, header == nil, size); want != nil {
				assert.Equal(r, want, own(header))
			}
			require.NoError(r, stream.CloseSend())
			if size == 3 {
				first, err := stream.Recv()
				require.NoError(r, err)
				assert.Len(r, first.Payload.Body, size)
			}
			for range 2 {
				assert.Equal(r, size == 0, status.Code(drain(stream)) == codes.NotFound)
			}
			racing.Wait()
			await(r, stream.Context().Done())
		}
	})
}

func TestStatuses(t *testing.T) {
	detailed := func(size int) error {
		s, err := status.New(codes.FailedPrecondition, "see the details").WithDetails(payload(size), &pb.EchoStatus{Code: 7})
		require.NoError(t, err)
		return s.Err()
	}
	long := status.Error(codes.DataLoss, strings.Repeat("long ", 1200))
	for name, c := range map[string]struct{ returned, want error }{
		"details":       {detailed(10), detailed(10)},
		"large details": {detailed(100 << 10), detailed(100 << 10)},
		"a long text":   {long, long},
		"no text":       {status.Error(codes.Unavailable, ""), status.Error(codes.Unavailable, "")},
		"a new code":    {status.Error(99, "x"), status.Error(99, "x")},
		"plain":         {errors.New("plain"), status.Error(codes.Unknown, "plain")},
		"io.EOF":        {io.EOF, status.Error(codes.Unknown, "EOF")},
		"a context's":   {fmt.Errorf("x: %w", context.Canceled), status.Error(codes.Canceled, "x: context canceled")},
		"wrapped": {fmt.Errorf("x: %w", status.Error(codes.NotFound, "y")),
			status.Error(codes.NotFound, "x: rpc error: code = NotFound desc = y")},
	} {
		t.Run(name, func(t *testing.T) {
			asOnGRPC(t, func(r *rig) {
				r.start(setup{service: handling(func(context.Context) error { return c.returned }), defaults: []grpc.CallOption{grpc.WaitForReady(true)}})
				for way, do := range r.bothWays() {
					err := do(0)
					assert.True(r, proto.Equal(status.Convert(c.want).Proto(), status.Convert(err).Proto()), "%s: %.200v", way, err)
				}
			})
		})
	}
}

func TestMessageSizeLimits(t *testing.T) {
	const size = 1000
	exact := proto.Size(&request{Payload: payload(size)}) // all four messages encode alike
	for name, limit := range map[string]func(bytes int) setup{
		"server receives": func(n int) setup { return setup{maxRecv: n} },
		"server sends":    func(n int) setup { return setup{maxSend: n} },
		"client receives": func(n int) setup { return setup{defaults: []grpc.CallOption{grpc.MaxCallRecvMsgSize(n)}} },
		"client sends":    func(n int) setup { return setup{defaults: []grpc.CallOption{grpc.MaxCallSendMsgSize(n)}} },
	} {
		t.Run(name, func(t *testing.T) {
			asOnGRPC(t, func(r *rig) {
				r.start(limit(exact))
				for way, do := range r.bothWays() {
					r.hasCode(codes.ResourceExhausted, do(size+1), way)
					r.hasCode(codes.ResourceExhausted, do(100*size), way)
					assert.NoError(r, do(size), way)
				}
			})
		})
	}
	t.Run("the default, and a call's own", func(t *testing.T) {
		asOnGRPC(t, func(r *rig) {
			r.start(setup{service: service{unary: func(context.Context, *request) (*response, error) {
				return &response{Payload: payload(4 << 20)}, nil
			}}})
			r.hasCode(codes.ResourceExhausted, r.call(0))
			assert.NoError(r, r.call(0, grpc.MaxCallRecvMsgSize(5<<20)))
		})
	})
}

func TestAFailedReceiveOutranksTheHandler(t *testing.T) {
	asOnGRPC(t, func(r *rig) {
		received := make(chan error, 1)
		r.start(setup{maxRecv: 100, service: service{duplex: func(stream duplex) error {
			_, err := stream.Recv()
			<-stream.Context().Done()
			received <- err
			return nil
		}}})
		r.hasCode(codes.ResourceExhausted, r.stream(200))
		r.hasCode(codes.ResourceExhausted, await(r, received))
	})
}

func TestAFailedSendFreesAWaitingReceive(t *testing.T) {
	asOnGRPC(t, func(r *rig) {
		received := make(chan error, 1)
		r.start(setup{maxSend: 100, service: service{duplex: func(stream duplex) error {
			var sending sync.WaitGroup
			defer sending.Wait()
			stream.SetTrailer(metadata.Pairs("set", "before"))
			sending.Go(func() {
				time.Sleep(10 * time.Millisecond)
				r.hasCode(codes.ResourceExhausted, stream.Send(&answer{Payload: payload(200)}))
				assert.Error(r, stream.Send(&answer{}))
			})
			_, err := stream.Recv()
			received <- err
			return nil
		}}})
		stream := r.duplex()
		r.hasCode(codes.ResourceExhausted, drain(stream))
		assert.Equal(r, metadata.MD{"set": {"before"}}, own(stream.Trailer()))
		assert.Error(r, await(r, received))
	})
}

func TestCancellationAndDeadlinesReachTheHandler(t *testing.T) {
	asOnGRPC(t, func(r *rig) {
		began, ended := make(chan time.Time, 1), make(chan error, 1)
		r.start(setup{service: handling(func(ctx context.Context) error {
			derived, cancel := context.WithCancel(ctx)
			defer cancel()
			deadline, _ := ctx.Deadline()
			began <- deadline
			<-derived.Done()
			ended <- ctx.Err()
			return ctx.Err()
		})})
		base := r.ctx
		short := &rig{T: r.T, TestServiceClient: r.TestServiceClient}
		for name, do := range short.bothWays() {
			var cancel func()
			short.ctx, cancel = context.WithCancel(base)
			go func() {
				want, _ := base.Deadline()
				assert.WithinDuration(r, want, <-began, 5*time.Second)
				cancel()
			}()
			r.hasCode(codes.Canceled, do(0), name)
			assert.ErrorIs(r, await(r, ended), context.Canceled)
			r.hasCode(codes.Canceled, do(0), name, "cancelled before")

			short.ctx, cancel = context.WithTimeout(base, 100*time.Millisecond)
			r.hasCode(codes.DeadlineExceeded, do(0), name)
			cancel()
			await(r, began)
			assert.Error(r, await(r, ended))
		}
	})
}

func TestACancelledStreamReleasesItsHandler(t *testing.T) {
	asOnGRPC(t, func(r *rig) {
		failures, finished := make(chan error, 2), make(chan error, 2)
		r.start(setup{service: service{duplex: func(stream duplex) error {
			var sending sync.WaitGroup
			defer sending.Wait()
			sending.Go(func() {
				var err error
				for err == nil { // until flow control stops it
					err = stream.Send(&answer{Payload: payload(10_000)})
				}
				failures <- err
			})
			_, err := stream.Recv()
			failures <- err
			return err
		}}})
		ctx, cancel := context.WithCancel(r.ctx)
		stream, err := r.FullDuplexCall(ctx, grpc.OnFinish(func(err error) { finished <- err }))
		require.NoError(r, err)
		_, err = stream.Header()
		require.NoError(r, err)
		assert.NoError(r, r.call(1), "a stream that nobody reads holds up no call")
		cancel()
		r.hasCode(codes.Canceled, await(r, finished))
		for range 2 {
			assert.Contains(r, []codes.Code{codes.Canceled, codes.Unavailable}, status.Code(await(r, failures)))
		}
		assert.Equal(r, io.EOF, stream.Send(&piece{}))
		r.hasCode(codes.Canceled, drain(stream))
		assert.Empty(r, finished)
	})
}

func TestSendingToAHandlerThatHasReturned(t *testing.T) {
	asOnGRPC(t, func(r *rig) {
		r.start(setup{service: handling(func(context.Context) error { return status.Error(codes.OutOfRange, "enough") })})
		stream := r.duplex()
		var err error
		for err == nil {
			err = stream.Send(&piece{Payload: payload(10_000)})
		}
		assert.Equal(r, io.EOF, err)
		r.hasCode(codes.OutOfRange, drain(stream))

		stream = r.duplex()
		require.NoError(r, stream.CloseSend())
		require.NoError(r, stream.CloseSend())
		r.hasCode(codes.Internal, stream.Send(&piece{}))
	})
}

func TestTheNumberOfMessagesIsChecked(t *testing.T) {
	asOnGRPC(t, func(r *rig) {
		r.start(setup{service: service{
			input: func(stream pb.TestService_StreamingInputCallServer) error {
				for _, err := stream.Recv(); err == nil; _, err = stream.Recv() {
					assert.NoError(r, stream.SendMsg(&pb.StreamingInputCallResponse{}))
				}
				return nil
			},
			output: func(*piece, pb.TestService_StreamingOutputCallServer) error { return nil },
		}})
		for count, want := range []codes.Code{codes.Internal, codes.OK, codes.Internal} {
			input, err := r.StreamingInputCall(r.ctx)
			require.NoError(r, err)
			output, err := r.conn.NewStream(r.ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, pb.TestService_StreamingOutputCall_FullMethodName)
			require.NoError(r, err)
			for range count {
				require.NoError(r, input.Send(&pb.StreamingInputCallRequest{}))
				require.NoError(r, output.SendMsg(&piece{}))
			}
			_, err = input.CloseAndRecv()
			r.hasCode(want, err, count, "responses")
			require.NoError(r, output.CloseSend())
			r.hasCode(want, drain(&grpc.GenericClientStream[piece, answer]{ClientStream: output}), count, "requests")
		}
	})
}

func TestUnknownMethodsAndBadMessages(t *testing.T) {
	asOnGRPC(t, func(r *rig) {
		r.start(setup{})
		for _, method := range []string{"/grpc.testing.TestService/Nonesuch", "/nonesuch/UnaryCall", "malformed"} {
			r.hasCode(codes.Unimplemented, r.conn.Invoke(r.ctx, method, &request{}, &response{}), method)
			stream, err := r.conn.NewStream(r.ctx, &grpc.StreamDesc{ServerStreams: true}, method)
			require.NoError(r, err)
			require.NoError(r, stream.SendMsg(&request{}))
			r.hasCode(codes.Unimplemented, stream.RecvMsg(&response{}), method)
		}
		const unary = pb.TestService_UnaryCall_FullMethodName
		r.hasCode(codes.Internal, r.conn.Invoke(r.ctx, unary, "no message", &response{}))
		r.hasCode(codes.Internal, r.conn.Invoke(r.ctx, unary, &request{}, "no message"))
		r.hasCode(codes.Internal, r.call(1, grpc.ForceCodec(jsonCodec{"unregistered"})), "which the server takes for a protocol buffer")
		r.hasCode(codes.Internal, r.call(1, grpc.CallContentSubtype("unregistered")))
		assert.NoError(r, r.call(1))
	})
}

type jsonCodec struct{ name string }

func (c jsonCodec) Name() string                  { return c.name }
func (jsonCodec) Marshal(v any) ([]byte, error)   { return json.Marshal(v) }
func (jsonCodec) Unmarshal(p []byte, v any) error { return json.Unmarshal(p, v) }

func init() { encoding.RegisterCodec(jsonCodec{"json"}) }

func TestOtherCodecs(t *testing.T) {
	asOnGRPC(t, func(r *rig) {
		r.start(setup{})
		for _, option := range []grpc.CallOption{grpc.CallContentSubtype("JSON"), grpc.ForceCodec(jsonCodec{"json"}), grpc.ForceCodecV2(encoding.GetCodecV2("proto"))} {
			reply, err := r.UnaryCall(r.ctx, &request{Payload: payload(5000)}, option)
			require.NoError(r, err)
			assert.Equal(r, payload(5000).Body, reply.Payload.Body)
			assert.NoError(r, r.stream(5000, option))
		}
	})
}

// An option is of the kind that interceptors define for themselves.
type option struct{ grpc.EmptyCallOption }

func TestInterceptorsRunInOrder(t *testing.T) {
	asOnGRPC(t, func(r *rig) {
		trace := make(chan string, 20)
		s := setup{defaults: []grpc.CallOption{option{}}}
		for _, name := range []string{"1", "2", "0"} {
			s.clientUnary = append(s.clientUnary, func(ctx context.Context, method string, in, out any, cc *grpc.ClientConn, next grpc.UnaryInvoker, options ...grpc.CallOption) error {
				trace <- fmt.Sprint("client ", name, method, " ", cc.Target(), options[0] == option{})
				return next(metadata.AppendToOutgoingContext(ctx, "via", name), method, in, out, cc, options...)
			})
			s.clientStream = append(s.clientStream, func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, next grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
				trace <- fmt.Sprint("client ", name, method, " ", cc.Target(), options[0] == option{})
				return next(metadata.AppendToOutgoingContext(ctx, "via", name), desc, cc, method, options...)
			})
			s.serverUnary = append(s.serverUnary, func(ctx context.Context, in any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
				method, _ := grpc.Method(ctx)
				trace <- fmt.Sprint("server ", name, info.FullMethod, method, metadata.ValueFromIncomingContext(ctx, "via"), info.Server != nil)
				return next(ctx, in)
			})
			s.serverStream = append(s.serverStream, func(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, next grpc.StreamHandler) error {
				method, _ := grpc.MethodFromServerStream(stream)
				trace <- fmt.Sprint("server ", name, info.FullMethod, method, metadata.ValueFromIncomingContext(stream.Context(), "via"), info.IsClientStream && info.IsServerStream)
				return next(service, stream)
			})
		}
		r.start(s)
		for way, method := range map[string]string{"call": pb.TestService_UnaryCall_FullMethodName, "stream": pb.TestService_FullDuplexCall_FullMethodName} {
			require.NoError(r, r.bothWays()[way](1))
			for _, name := range []string{"0", "1", "2"} {
				assert.Equal(r, "client "+name+method+" passthrough:///"+r.addr+"true", await(r, trace))
			}
			for _, name := range []string{"0", "1", "2"} {
				assert.Equal(r, "server "+name+method+method+"[0 1 2] true", await(r, trace))
			}
			assert.Empty(r, trace)
		}
	})
}

type token struct {
	secure bool
	err    error
}

func (t token) RequireTransportSecurity() bool { return t.secure }

func (t token) GetRequestMetadata(ctx context.Context, uri ...string) (map[string]string, error) {
	info, _ := credentials.RequestInfoFromContext(ctx)
	return map[string]string{"Authorization": uri[0] + " " + info.Method}, t.err
}

func TestPeersAndCredentials(t *testing.T) {
	asOnGRPC(t, func(r *rig) {
		callers := make(chan *peer.Peer, 1)
		r.start(setup{service: handling(func(ctx context.Context) error {
			method, _ := grpc.Method(ctx)
			assert.Equal(r, []string{"https://" + r.addr + "/grpc.testing.TestService " + method}, metadata.ValueFromIncomingContext(ctx, "authorization"))
			caller, _ := peer.FromContext(ctx)
			callers <- caller
			return nil
		})})
		for name, do := range r.bothWays() {
			var server peer.Peer
			require.NoError(r, do(0, grpc.Peer(&server), grpc.PerRPCCredentials(token{})), name)
			caller := await(r, callers)
			assert.Equal(r, []string{r.addr, r.addr, server.LocalAddr.String()}, []string{server.Addr.String(), caller.LocalAddr.String(), caller.Addr.String()})
			r.hasCode(codes.Unauthenticated, do(0, grpc.PerRPCCredentials(token{secure: true})))
			r.hasCode(codes.PermissionDenied, do(0, grpc.PerRPCCredentials(token{err: status.Error(codes.PermissionDenied, "")})))
		}
	})
}

func TestGracefulStopLetsCallsFinish(t *testing.T) {
	asOnGRPC(t, func(r *rig) {
		began, release, called, stopped := make(chan bool), make(chan bool), make(chan error, 1), make(chan bool)
		r.start(setup{service: service{unary: func(_ context.Context, in *request) (*response, error) {
			if len(in.Payload.Body) > 0 {
				began <- true
				<-release
			}
			return &response{}, nil
		}}})
		stream := r.duplex()
		exchange := func() {
			require.NoError(r, stream.Send(&piece{}))
			_, err := stream.Recv()
			require.NoError(r, err)
		}
		exchange()
		go func() { called <- r.call(1) }()
		await(r, began)
		go func() {
			r.server.GracefulStop()
			close(stopped)
		}()
		err := r.call(0)
		for ; err == nil; err = r.call(0) {
			time.Sleep(time.Millisecond)
		}
		r.hasCode(codes.Unavailable, err)
		close(release)
		require.NoError(r, await(r, called))
		exchange()
		select {
		case <-stopped:
			r.Fatal("it stopped while a stream was open")
		default:
		}
		require.NoError(r, stream.CloseSend())
		require.NoError(r, drain(stream))
		await(r, stopped)
	})
}

func TestStopAndCloseCutCallsOff(t *testing.T) {
	for name, c := range map[string]struct {
		cut  func(*rig)
		want []codes.Code
	}{
		"Stop":  {func(r *rig) { r.server.Stop() }, []codes.Code{codes.Unavailable}},
		"Close": {func(r *rig) { assert.NoError(r, r.conn.Close()) }, []codes.Code{codes.Canceled}},
	} {
		t.Run(name, func(t *testing.T) {
			asOnGRPC(t, func(r *rig) {
				running, outcomes := make(chan context.Context), make(chan error)
				r.start(setup{service: handling(func(ctx context.Context) error {
					running <- ctx
					<-ctx.Done()
					return nil
				})})
				var handlers []context.Context
				for _, do := range r.bothWays() {
					go func() { outcomes <- do(0) }()
					handlers = append(handlers, await(r, running))
				}
				c.cut(r)
				for _, ctx := range handlers {
					await(r, ctx.Done())
					assert.Contains(r, c.want, status.Code(await(r, outcomes)))
				}
				assert.Contains(r, c.want, status.Code(r.call(0)))
			})
		})
	}
}

func TestWaitForReady(t *testing.T) {
	asOnGRPC(t, func(r *rig) {
		r.start(setup{})
		require.NoError(r, r.call(0))
		r.server.GracefulStop()
		for name, do := range r.bothWays() {
			r.hasCode(codes.Unavailable, do(0), name)
		}
		outcomes := make(chan error)
		for name, do := range r.bothWays() {
			short := &rig{T: r.T, TestServiceClient: r.TestServiceClient}
			var cancel func()
			short.ctx, cancel = context.WithTimeout(r.ctx, 30*time.Millisecond)
			r.hasCode(codes.DeadlineExceeded, short.bothWays()[name](0, grpc.WaitForReady(true)), name)
			cancel()
			go func() { outcomes <- do(0, grpc.WaitForReady(true)) }()
		}
		time.Sleep(20 * time.Millisecond)
		r.serve(setup{})
		require.NoError(r, errors.Join(await(r, outcomes), await(r, outcomes)))
	})
}
