//go:build linux

package rpc_test

import (
	"context"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/endpoint/rpc"
)

func (s *service) stream(t *testing.T, method string, h rpc.StreamHandler) *rpc.Stream {
	s.HandleStream(method, h)
	stream, err := s.client.NewStream(s.ctx, method, []byte("opening"))
	require.NoError(t, err)
	return stream
}

func TestStreamEndsBehindItsMessages(t *testing.T) {
	s := newService(t, rpc.ServerConfig{})
	stream := s.stream(t, "fail", func(_ context.Context, call *rpc.Call, stream *rpc.Stream) error {
		_, _ = stream.Send(call.Request()), stream.Send(nil)
		return &rpc.Error{Code: rpc.DataLoss, Message: "gone", Details: []byte("why")}
	})
	for err := error(nil); err != io.EOF; err = stream.Send(make([]byte, 64<<10)) {
		require.NoError(t, err)
	}
	for _, want := range []string{"opening", ""} {
		message, err := stream.Recv(nil)
		require.NoError(t, err)
		require.Equal(t, want, string(message))
	}
	for range 2 {
		_, err := stream.Recv(nil)
		require.Equal(t, &rpc.Error{Code: rpc.DataLoss, Message: "gone", Details: []byte("why"), MayHaveRun: true}, err)
	}
}

func TestUnreadStreamsHoldUpNothingElse(t *testing.T) {
	const streams, size = 40, 64 << 10
	s := newService(t, rpc.ServerConfig{})
	var sent, ended atomic.Int32
	var all []*rpc.Stream
	for range streams {
		all = append(all, s.stream(t, "flood", func(_ context.Context, _ *rpc.Call, stream *rpc.Stream) (err error) {
			defer ended.Add(1)
			for message := make([]byte, size); err == nil; sent.Add(1) {
				err = stream.Send(message)
			}
			return err
		}))
	}
	for sent.Load() < streams*(2<<20/size) {
		s.works(t)
	}
	s.works(t)
	require.EqualValues(t, streams*(2<<20/size), sent.Load(), "each stops at its window")
	for range 100 {
		_, err := all[0].Recv(nil)
		require.NoError(t, err)
	}
	for _, stream := range all {
		require.NoError(t, stream.Close())
	}
	require.Eventually(t, func() bool { return ended.Load() == streams }, patience, time.Millisecond)
}

func TestBothSidesMaySendOneLargeMessageFirst(t *testing.T) {
	s := newService(t, rpc.ServerConfig{})
	large := make([]byte, 9<<20)
	stream := s.stream(t, "cross", func(_ context.Context, _ *rpc.Call, stream *rpc.Stream) (err error) {
		for err = stream.Send(large); err == nil; {
			_, err = stream.Recv(nil)
		}
		if err == io.EOF {
			return nil
		}
		return err
	})
	require.NoError(t, stream.Send(large))
	require.NoError(t, stream.CloseSend())
	requireError(t, stream.Send(nil), rpc.FailedPrecondition, true, "CloseSend")
	message, err := stream.Recv(nil)
	require.NoError(t, err)
	require.Equal(t, len(large), len(message))
	_, err = stream.Recv(nil)
	require.Equal(t, io.EOF, err)
}

func TestStreamLimits(t *testing.T) {
	s := newService(t, rpc.ServerConfig{MaxRequestBytes: 100}, rpc.MaxReplyBytes(50))
	stream := s.stream(t, "once", func(ctx context.Context, _ *rpc.Call, stream *rpc.Stream) error {
		message, _ := stream.Recv(nil)
		_ = stream.Send(message)
		<-ctx.Done()
		return nil
	})
	requireError(t, stream.Send(make([]byte, 101)), rpc.ResourceExhausted, true, "MaxRequestBytes is 100")
	require.NoError(t, stream.Send(make([]byte, 100)))
	_, err := stream.Recv(nil)
	requireError(t, err, rpc.ResourceExhausted, true, "MaxReplyBytes is 50")

	stream, err = s.client.NewStream(s.ctx, "echo", nil)
	require.NoError(t, err)
	_, err = stream.Recv(nil)
	requireError(t, err, rpc.Unimplemented, false, `streams of "echo"`)
	requireError(t, <-s.start(s.ctx, "once", nil), rpc.Unimplemented, false, `calls of "once"`)
	require.NoError(t, s.Shutdown(s.ctx))
}
