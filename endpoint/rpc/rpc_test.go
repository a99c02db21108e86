//go:build linux

package rpc_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/endpoint/rpc"
	"github.com/weft/weft/mr"
)

const patience = 20 * time.Second

// A service is a server and a client, each with an endpoint of its own.
type service struct {
	*rpc.Server
	client     *rpc.Client
	here, peer *endpoint.Endpoint
	addr       string
	ctx        context.Context
}

func open(t testing.TB) *endpoint.Endpoint {
	ep, err := endpoint.Open(endpoint.Config{Transports: []string{"socket"}})
	require.NoError(t, err)
	t.Cleanup(func() { _ = ep.Close() })
	return ep
}

func echo(_ context.Context, call *rpc.Call) error {
	call.Reply(call.Request())
	return nil
}

func serve(t testing.TB, ep *endpoint.Endpoint, addr string, config rpc.ServerConfig) (*rpc.Server, string) {
	config.Logger = slog.New(slog.DiscardHandler)
	server := rpc.NewServer(config)
	server.Handle("echo", echo)
	listener, err := ep.Listen(addr)
	require.NoError(t, err)
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	t.Cleanup(func() { assert.NoError(t, errors.Join(server.Close(), <-served)) })
	return server, listener.Addr().String()
}

func newService(t testing.TB, config rpc.ServerConfig, options ...rpc.ClientOption) *service {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	s := &service{here: open(t), peer: open(t), ctx: ctx}
	s.Server, s.addr = serve(t, s.peer, "127.0.0.1:0", config)
	s.client = rpc.NewClient(s.here, s.addr, options...)
	t.Cleanup(func() { assert.NoError(t, s.client.Close()) })
	return s
}

func (s *service) works(t testing.TB) {
	t.Helper()
	reply, err := s.client.Call(s.ctx, "echo", []byte("ping"), nil)
	require.NoError(t, err)
	require.Equal(t, "ping", string(reply))
}

// start makes a call in the background.
func (s *service) start(ctx context.Context, method string, request []byte) <-chan error {
	done := make(chan error, 1)
	go func() {
		_, err := s.client.Call(ctx, method, request, nil)
		done <- err
	}()
	return done
}

// A blocker is a handler that waits to be released, unless its request is empty.
type blocker struct {
	entered atomic.Int32
	release chan struct{}
}

func (s *service) block() *blocker {
	b := &blocker{release: make(chan struct{})}
	s.Handle("block", func(ctx context.Context, call *rpc.Call) error {
		if len(call.Request()) == 0 {
			return nil
		}
		b.entered.Add(1)
		select {
		case <-b.release:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	return b
}

func (b *blocker) await(t testing.TB, entered int) {
	t.Helper()
	require.Eventually(t, func() bool { return int(b.entered.Load()) == entered }, patience, time.Millisecond)
}

func requireError(t testing.TB, err error, code rpc.Code, mayHaveRun bool, text string) {
	t.Helper()
	require.ErrorContains(t, err, text)
	require.Equal(t, code, rpc.CodeOf(err), err)
	require.Equal(t, mayHaveRun, rpc.MayHaveRun(err), err)
}

func TestReplyUsesTheCallersMemory(t *testing.T) {
	s := newService(t, rpc.ServerConfig{})
	for _, size := range []int{1, 32 << 10, 32<<10 + 1, 1 << 20} {
		buffer := bytes.Repeat([]byte{7}, size)
		reply, err := s.client.Call(s.ctx, "echo", buffer, buffer[:0])
		require.NoError(t, err)
		require.Same(t, &buffer[0], &reply[0])
		require.Equal(t, size, bytes.Count(reply, []byte{7}))
	}
}

type brokenError struct{}

func (*brokenError) Error() string { panic("no text") }

func TestErrorsReachTheCaller(t *testing.T) {
	s := newService(t, rpc.ServerConfig{})
	for name, c := range map[string]struct {
		handler func() error
		code    rpc.Code
		text    string
	}{
		"plain":   {func() error { return io.EOF }, rpc.Unknown, "EOF"},
		"coded":   {func() error { return fmt.Errorf("outer: %w", rpc.Errorf(rpc.NotFound, "no %s", "key")) }, rpc.NotFound, "rpc: NotFound: no key"},
		"relayed": {func() error { return &rpc.Error{Code: rpc.Unavailable, Message: "backend"} }, rpc.Unavailable, "backend"},
		"OK":      {func() error { return rpc.Errorf(rpc.OK, "fine") }, rpc.Unknown, "fine"},
		"unknown": {func() error { return rpc.Errorf(99, "odd") }, rpc.Unknown, "odd"},
		"long":    {func() error { return errors.New(strings.Repeat("x", 1<<20)) }, rpc.Unknown, "xxx"},
		"nil":     {func() error { return (*rpc.Error)(nil) }, rpc.Unknown, "nil"},
		"context": {func() error { return context.DeadlineExceeded }, rpc.DeadlineExceeded, "deadline"},
		"panic":   {func() error { panic("secret") }, rpc.Internal, "panicked"},
		"broken":  {func() error { return &brokenError{} }, rpc.Internal, "panicked"},
		"Goexit":  {func() error { runtime.Goexit(); return nil }, rpc.Internal, "panicked"},
	} {
		var runs atomic.Int32
		handler := func(_ context.Context, call *rpc.Call) error {
			if call.Reply([]byte("unwanted")); len(call.Request()) == 0 {
				return nil
			}
			runs.Add(1)
			return c.handler()
		}
		for _, quickCalls := range []int{0, 200} { // after these the reader runs it itself, as a rule
			s.Handle(name, handler)
			for range quickCalls {
				require.NoError(t, <-s.start(s.ctx, name, nil))
			}
			reply, err := s.client.Call(s.ctx, name, []byte{1}, nil)
			requireError(t, err, c.code, true, c.text)
			require.Nil(t, reply)
			require.NotContains(t, err.Error(), "secret")
		}
		require.EqualValues(t, 2, runs.Load(), "%s was repeated", name)
		s.works(t)
	}
}

func TestDetailsOfAnySize(t *testing.T) {
	s := newService(t, rpc.ServerConfig{})
	s.Handle("fail", func(_ context.Context, call *rpc.Call) error {
		return &rpc.Error{Code: rpc.Aborted, Details: call.Request()}
	})
	for _, size := range []int{10, 40 << 10, 3 << 20} {
		details := bytes.Repeat([]byte("0123456789"), size/10)
		_, err := s.client.Call(s.ctx, "fail", details, nil)
		failure, ok := errors.AsType[*rpc.Error](err)
		require.True(t, ok)
		require.True(t, bytes.Equal(details, failure.Details), size)
	}
}

func TestBadCallsAreRefusedBeforeTheyRun(t *testing.T) {
	s := newService(t, rpc.ServerConfig{MaxRequestBytes: 100 << 10}, rpc.MaxReplyBytes(10))
	region, err := s.here.Alloc(4096, mr.Local)
	require.NoError(t, err)
	defer func() { require.NoError(t, region.Close()) }()
	call := func(method string, size int, attach ...rpc.Attachment) error {
		_, err := s.client.Call(s.ctx, method, make([]byte, size), nil, attach...)
		return err
	}
	requireError(t, call("nothing", 0), rpc.Unimplemented, false, `"nothing"`)
	requireError(t, call("nothing", 50<<10, rpc.Readable(nil)), rpc.Unimplemented, false, `"nothing"`)
	requireError(t, call(strings.Repeat("m", 1025), 0), rpc.InvalidArgument, false, "1025 bytes")
	requireError(t, call("echo", 100<<10+1), rpc.ResourceExhausted, false, "MaxRequestBytes is 102400")
	requireError(t, call("echo", 0, make([]rpc.Attachment, 1025)...), rpc.InvalidArgument, false, "1025 attachments")
	requireError(t, call("echo", 0, rpc.ReadableSpan(mr.Span{})), rpc.InvalidArgument, false, "no region")
	requireError(t, call("echo", 0, rpc.WritablePages(region.Span(), []int{4}, 1024)), rpc.InvalidArgument, false, "page 4 of 4")
	requireError(t, call("echo", 0, rpc.ReadablePages(region.Span(), []int{0}, 0)), rpc.InvalidArgument, false, "positive")
	requireError(t, call("echo", 11), rpc.ResourceExhausted, true, "MaxReplyBytes is 10")
	requireError(t, call("echo", 100<<10), rpc.ResourceExhausted, true, "MaxReplyBytes is 10")
	require.NoError(t, call("echo", 0, make([]rpc.Attachment, 1024)...))
	s.works(t)

	_, err = rpc.NewClient(nil, s.addr).Call(s.ctx, "echo", nil, nil)
	requireError(t, err, rpc.InvalidArgument, false, "no endpoint")
	listener, err := s.peer.Listen("127.0.0.1:0")
	require.NoError(t, err)
	require.ErrorContains(t, rpc.NewServer(rpc.ServerConfig{MaxCalls: -1}).Serve(listener), "negative")
}

func TestAttachmentsGrantExactlyTheirRangeAndRights(t *testing.T) {
	s := newService(t, rpc.ServerConfig{})
	kept := make(chan rpc.Attached, 1)
	s.Handle("misuse", func(_ context.Context, call *rpc.Call) error {
		in, out, p := call.Attachments()[0], call.Attachments()[1], make([]byte, 6)
		for _, misuse := range []func() (int, error){
			func() (int, error) { return in.WriteAt(p[:1], 0) },
			func() (int, error) { return out.ReadAt(p[:1], 0) },
			func() (int, error) { return out.WriteAt(p, 0) },
			func() (int, error) { return out.WriteAt(p[:1], -1) },
			func() (int, error) { return out.WriteAt(p[:1], 1<<63-1) },
			func() (int, error) { return in.ReadAt(p, -1) },
		} {
			n, err := misuse()
			assert.Zero(t, n)
			assert.ErrorIs(t, err, mr.ErrAccess)
		}
		all, err := io.ReadAll(io.NewSectionReader(in, 1, 1<<40))
		assert.NoError(t, err)
		n, err := in.ReadAt(p, 99)
		assert.Zero(t, n)
		assert.Equal(t, io.EOF, err)
		kept <- out
		_, err = out.WriteAt(all, 1)
		return err
	})
	out := []byte("....")
	_, err := s.client.Call(s.ctx, "misuse", nil, nil, rpc.Readable([]byte("abc")), rpc.Writable(out))
	require.NoError(t, err)
	_, err = (<-kept).WriteAt([]byte("late"), 0)
	require.ErrorIs(t, err, context.Canceled)
	s.works(t)
	require.Equal(t, ".bc.", string(out))
}

func TestMemoryThatCannotBeMovedCostsOneCall(t *testing.T) {
	s := newService(t, rpc.ServerConfig{})
	closed := func(ep *endpoint.Endpoint) mr.Span {
		region, err := ep.Alloc(1<<20, mr.Local)
		require.NoError(t, err)
		require.NoError(t, region.Close())
		return region.Span()
	}
	atServer := closed(s.peer)
	s.Handle("move", func(_ context.Context, call *rpc.Call) (err error) {
		switch a, good := call.Attachments()[0], len(call.Request()) > 0; {
		case a.Writable() && good:
			_, err = a.WriteAt(make([]byte, 1<<20), 0)
		case good:
			_, err = a.ReadAt(make([]byte, 1<<20), 0)
		case a.Writable():
			err = a.WriteSpanAt(atServer, 0)
		default:
			err = a.ReadSpanAt(atServer, 0)
		}
		return err
	})
	p := make([]byte, 1<<20)
	for request, attachments := range map[string][]rpc.Attachment{
		"":     {rpc.Readable(p), rpc.Writable(p)},
		"good": {rpc.ReadableSpan(closed(s.here)), rpc.WritableSpan(closed(s.here))},
	} {
		for _, attachment := range attachments {
			_, err := s.client.Call(s.ctx, "move", []byte(request), nil, attachment)
			requireError(t, err, rpc.Internal, true, "region is closed")
		}
	}
	s.works(t)
	require.EqualValues(t, 1, s.here.Stats().Transports["socket"].Connected)
}

func TestDeadlineAndCancellationReachTheHandler(t *testing.T) {
	s := newService(t, rpc.ServerConfig{})
	entered, seen := make(chan time.Time), make(chan error)
	s.Handle("wait", func(ctx context.Context, call *rpc.Call) error {
		child, cancel := context.WithCancel(ctx)
		defer cancel()
		deadline, _ := ctx.Deadline()
		entered <- deadline
		<-child.Done()
		call.Reply([]byte("late"))
		seen <- child.Err()
		return nil
	})
	s.works(t)

	ctx, cancel := context.WithTimeout(s.ctx, 300*time.Millisecond)
	defer cancel()
	done := s.start(ctx, "wait", nil)
	deadline, _ := ctx.Deadline()
	require.False(t, (<-entered).Before(deadline))
	require.ErrorIs(t, <-done, context.DeadlineExceeded)
	require.Equal(t, context.DeadlineExceeded, <-seen)

	ctx, cancel = context.WithCancel(context.Background())
	done = s.start(ctx, "wait", nil)
	require.Zero(t, <-entered)
	cancel()
	requireError(t, <-done, rpc.Canceled, true, "canceled")
	require.Equal(t, context.Canceled, <-seen)
	requireError(t, <-s.start(ctx, "wait", nil), rpc.Canceled, false, "canceled")
	s.works(t)

	done = s.start(s.ctx, "wait", nil)
	<-entered
	require.NoError(t, s.client.Close())
	require.ErrorIs(t, <-done, net.ErrClosed)
	require.Equal(t, context.Canceled, <-seen)
	require.ErrorIs(t, <-s.start(s.ctx, "echo", nil), net.ErrClosed)
}

func TestHandlerThatTurnsSlowHoldsUpNoOther(t *testing.T) {
	s := newService(t, rpc.ServerConfig{})
	b := s.block()
	for range 100 {
		require.NoError(t, <-s.start(s.ctx, "block", nil))
	}
	var blocked []<-chan error
	for range 2000 {
		blocked = append(blocked, s.start(s.ctx, "block", []byte{1}))
	}
	b.await(t, len(blocked))
	s.works(t)
	close(b.release)
	for _, done := range blocked {
		require.NoError(t, <-done)
	}
}

func TestLoneHandlerThatTurnsSlowIsNoticed(t *testing.T) {
	for _, end := range []string{"call", "cancel", "loss"} {
		s := newService(t, rpc.ServerConfig{})
		b := s.block()
		for range 200 {
			require.NoError(t, <-s.start(s.ctx, "block", nil))
		}
		time.Sleep(10 * time.Millisecond) // until every timer has lapsed
		ctx, cancel := context.WithCancel(s.ctx)
		defer cancel()
		done := s.start(ctx, "block", []byte{1})
		b.await(t, 1)
		switch end {
		case "call":
			s.works(t)
			close(b.release)
		case "cancel":
			cancel()
		case "loss":
			require.NoError(t, s.here.Close())
		}
		<-done
		require.NoError(t, s.Shutdown(s.ctx), end)
	}
}

func TestServerPushesBack(t *testing.T) {
	for name, c := range map[string]struct {
		config rpc.ServerConfig
		size   int
	}{
		"calls":          {rpc.ServerConfig{MaxCalls: 3, MaxCallsPerConn: 100}, 1},
		"calls per conn": {rpc.ServerConfig{MaxCallsPerConn: 3}, 1},
		"memory":         {rpc.ServerConfig{MaxRequestBytes: 1 << 20, MaxRequestMemory: 3 << 20}, 1 << 20},
	} {
		t.Run(name, func(t *testing.T) {
			s := newService(t, c.config)
			b := s.block()
			var all []<-chan error
			for range 20 {
				all = append(all, s.start(s.ctx, "block", make([]byte, c.size)))
			}
			b.await(t, 3)
			ctx, cancel := context.WithTimeout(s.ctx, 50*time.Millisecond)
			defer cancel()
			require.ErrorIs(t, <-s.start(ctx, "echo", make([]byte, c.size)), context.DeadlineExceeded)
			require.EqualValues(t, 3, b.entered.Load())
			close(b.release)
			for _, done := range all {
				require.NoError(t, <-done)
			}
			require.EqualValues(t, len(all), b.entered.Load())
		})
	}
}

func TestShutdownDrainsAndCallsMoveOn(t *testing.T) {
	s := newService(t, rpc.ServerConfig{}, rpc.WaitForServer())
	b := s.block()
	running := s.start(s.ctx, "block", []byte{1})
	b.await(t, 1)

	var answered, runs atomic.Int32
	count := func(context.Context, *rpc.Call) error { runs.Add(1); return nil }
	s.Handle("count", count)
	var callers sync.WaitGroup
	var stop atomic.Bool
	for range 8 {
		callers.Go(func() {
			for !stop.Load() && assert.NoError(t, <-s.start(s.ctx, "count", nil)) {
				answered.Add(1)
			}
		})
	}
	shutdown := make(chan error, 1)
	go func() { shutdown <- s.Shutdown(s.ctx) }()

	var listener *endpoint.Listener
	require.Eventually(t, func() bool {
		listener, _ = s.peer.Listen(s.addr)
		return listener != nil
	}, patience, time.Millisecond)
	successor := rpc.NewServer(rpc.ServerConfig{})
	successor.Handle("count", count)
	go func() { assert.NoError(t, successor.Serve(listener)) }()
	require.Eventually(t, func() bool { return s.here.Stats().Transports["socket"].Connected > 1 }, patience, time.Millisecond)
	stop.Store(true)
	callers.Wait()
	require.Equal(t, answered.Load(), runs.Load(), "each call runs once")

	require.Empty(t, shutdown)
	close(b.release)
	require.NoError(t, errors.Join(<-running, <-shutdown, successor.Shutdown(s.ctx)))
}

func TestShutdownGivesUpWithItsContext(t *testing.T) {
	s := newService(t, rpc.ServerConfig{})
	b := s.block()
	running := s.start(s.ctx, "block", []byte{1})
	b.await(t, 1)
	ctx, cancel := context.WithTimeout(s.ctx, 20*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, s.Shutdown(ctx), context.DeadlineExceeded)
	requireError(t, <-running, rpc.Unavailable, true, "has ended")
	require.NoError(t, s.Shutdown(s.ctx))
	requireError(t, <-s.start(s.ctx, "echo", nil), rpc.Unavailable, false, "refused")

	serve(t, s.peer, s.addr, rpc.ServerConfig{})
	s.works(t)
}

func TestDialsBackOff(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { require.NoError(t, listener.Close()) }()
	var dials atomic.Int32
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			dials.Add(1)
			_ = conn.Close()
		}
	}()
	client := rpc.NewClient(open(t), listener.Addr().String(), rpc.WaitForServer())
	defer func() { require.NoError(t, client.Close()) }()
	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	_, err = client.Call(ctx, "echo", nil, nil)
	requireError(t, err, rpc.DeadlineExceeded, false, "dial")
	require.Less(t, dials.Load(), int32(12))
}

func TestPeerThatIsNoServer(t *testing.T) {
	listener, err := open(t).Listen("127.0.0.1:0")
	require.NoError(t, err)
	go func() {
		if conn, err := listener.Accept(t.Context()); err == nil {
			_ = conn.Send(t.Context(), []byte("hello"))
		}
	}()
	_, err = rpc.NewClient(open(t), listener.Addr().String()).Call(t.Context(), "echo", nil, nil)
	requireError(t, err, rpc.Unavailable, false, "does not use package rpc")
}

func TestStatsCountByMethod(t *testing.T) {
	s := newService(t, rpc.ServerConfig{})
	s.works(t)
	for i := range 1100 {
		require.Error(t, <-s.start(s.ctx, fmt.Sprint("made up ", i), nil))
	}
	made, served := s.here.Stats().CallsMade, s.peer.Stats().CallsServed
	require.Len(t, made, 1025)
	require.Len(t, served, 2)
	require.Equal(t, map[string]uint64{"Unimplemented": 1100}, served["(other)"].Codes)
	require.Equal(t, map[string]uint64{"OK": 1}, made["echo"].Codes)
	for bound, n := range made["echo"].Within {
		require.Equal(t, made["echo"].Total <= bound, n == 1, bound)
	}
}
