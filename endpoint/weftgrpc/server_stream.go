package weftgrpc

import (
	"context"
	"io"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/weft/weft/endpoint/rpc"
)

// A serverStream is a handler's grpc.ServerStream.
type serverStream struct {
	call   serverCall
	rpc    *rpc.Stream
	cancel context.CancelFunc

	sending  sync.Mutex // keeps the header first
	received bool

	ending sync.Once
	last   envelope
}

var _ grpc.ServerStream = (*serverStream)(nil)

func (m *method) serveStream(ctx context.Context, call *rpc.Call, stream *rpc.Stream) error {
	s := &serverStream{rpc: stream}
	s.call.stream = s
	s.call.Context, s.cancel = context.WithCancel(ctx)
	defer s.cancel()
	err := s.call.begin(m, call)
	if err == nil {
		err = m.stream(m.service, s)
	}
	s.ending.Do(func() { s.last = s.call.end(err) })
	return s.finish()
}

// finish delivers the last envelope: in the error where that has room, since a message may have to wait for the client.
func (s *serverStream) finish() error {
	if s.last.parts == 0 {
		return nil
	}
	p := s.last.appendHead(nil)
	if s.last.has(hasStatus) && len(p) <= maxHead {
		return s.last.asError(p)
	}
	if err := s.sendLast(p); err != nil || !s.last.has(hasStatus) {
		return err
	}
	return s.last.asError(nil)
}

func (s *serverStream) sendLast(p []byte) error {
	s.sending.Lock()
	defer s.sending.Unlock()
	return s.rpc.Send(p)
}

// abort ends the stream with err, unless that is nil or io.EOF, and returns err as a status. As in gRPC the client
// hears at once, and whatever the handler returns comes too late. The client then cancels, which frees a waiting RecvMsg.
func (s *serverStream) abort(err error) error {
	if err == nil || err == io.EOF {
		return err
	}
	err = asStatus(err)
	s.ending.Do(func() {
		if s.last = s.call.end(err); s.call.Err() == nil {
			go func() { _ = s.sendLast(s.last.appendHead(nil)) }() // if it fails, finish has delivered it or nobody listens
		}
		s.cancel()
	})
	return err
}

func (s *serverStream) Context() context.Context { return &s.call }

func (s *serverStream) SetHeader(md metadata.MD) error {
	if err := check(md); err != nil {
		return err
	}
	return s.call.SetHeader(md)
}

func (s *serverStream) SendHeader(md metadata.MD) error {
	if err := check(md); err != nil {
		return err
	}
	return s.call.SendHeader(md)
}

func (s *serverStream) SetTrailer(md metadata.MD) {
	_ = s.call.SetTrailer(md) // it fails only once the stream has ended
}

func (s *serverStream) SendMsg(message any) error { return s.send(hasMessage, message) }

// send sends the header if it has not been sent, and with hasMessage also message.
func (s *serverStream) send(what parts, message any) error {
	s.sending.Lock()
	defer s.sending.Unlock()
	e, err := s.nextEnvelope(what)
	if err != nil || e.parts == 0 {
		return err
	}
	b := getBuffer()
	defer b.release()
	p, err := s.call.format.encode(e.appendHead(b.bytes), message)
	if err != nil {
		s.call.mu.Lock()
		s.call.headerSent = !e.has(hasHeader) // so that it goes with the status
		s.call.mu.Unlock()
		return s.abort(err)
	}
	b.keep(p)
	return s.abort(s.rpc.Send(p))
}

// nextEnvelope returns one with those parts, and with the header if it is the first.
func (s *serverStream) nextEnvelope(what parts) (envelope, error) {
	c, e := &s.call, envelope{parts: what}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.call == nil:
		return e, errEnded
	case !c.headerSent:
		e.parts, e.header, c.headerFixed, c.headerSent = what|hasHeader, c.header, true, true
	}
	return e, nil
}

func (s *serverStream) RecvMsg(message any) error {
	if err := s.call.Err(); err != nil {
		return status.FromContextError(err).Err()
	}
	b := getBuffer()
	defer b.release()
	p, err := s.rpc.Recv(b.bytes)
	if err == io.EOF && !s.received && !s.call.method.clientStreams {
		err = status.Error(codes.Internal, "weftgrpc: cardinality violation: the client sent no request")
	}
	if err != nil {
		return s.abort(err)
	}
	b.keep(p)
	s.received = true
	if err := s.call.format.decode(p, message); err != nil || s.call.method.clientStreams {
		return s.abort(err)
	}
	switch _, err = s.rpc.Recv(b.bytes); err {
	case io.EOF:
		return nil
	case nil:
		err = status.Error(codes.Internal, "weftgrpc: cardinality violation: the client sent more than one request")
	}
	return s.abort(err)
}
