package weftgrpc

import (
	"context"
	"strings"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/endpoint/rpc"
)

// A serverCall is the server's side of a call or a stream. It is the handler's context, and the
// grpc.ServerTransportStream in that. Handlers may keep their context, so it is not reused.
type serverCall struct {
	context.Context
	method   *method
	conn     *endpoint.Conn
	format   *format
	incoming metadata.MD
	request  []byte        // of a unary call, until its handler returns
	stream   *serverStream // nil for a unary call

	mu              sync.Mutex
	values          context.Context // made on first use, which many handlers never come to
	call            *rpc.Call       // nil once the call has ended
	header, trailer metadata.MD
	headerFixed     bool // no more can be added
	headerSent      bool
}

type serverCallKey struct{}

var errHeaderFixed = status.Error(codes.Internal, "weftgrpc: the header has been sent already")

var errEnded = status.Error(codes.Canceled, "weftgrpc: the call has ended")

// serveCall serves a unary call.
func (m *method) serveCall(ctx context.Context, call *rpc.Call) error {
	c := &serverCall{Context: ctx}
	if err := c.begin(m, call); err != nil {
		return c.fail(err)
	}
	reply, err := m.unary(m.service, c, c.decodeRequest, m.server.intercept)
	if err != nil {
		return c.fail(err)
	}
	b := getBuffer()
	defer b.release()
	last := c.end(nil)
	last.parts |= hasHeader | hasMessage
	p, err := c.format.encode(last.appendHead(b.bytes), reply)
	if err != nil {
		last.parts, last.status = last.parts&^hasMessage|hasStatus, status.Convert(err)
		return last.asError(last.appendHead(nil))
	}
	b.keep(p)
	call.Reply(p)
	return nil
}

// begin reads the request's envelope.
func (c *serverCall) begin(m *method, call *rpc.Call) error {
	c.method, c.call, c.conn, c.format = m, call, call.Conn(), &m.server.options.format
	var e envelope
	if err := e.parseRequest(call.Request()); err != nil {
		return err
	}
	c.incoming, c.request = e.header, e.message
	if named := e.header[contentTypeKey]; len(named) > 0 && !m.server.options.codecForced {
		// Like gRPC, this takes a codec that it does not know for the default.
		if codec, ok := registeredCodec(strings.TrimPrefix(named[0], contentTypePrefix)); ok {
			c.format = &format{codec, c.format.maxSend, c.format.maxRecv}
		}
	}
	return nil
}

func (c *serverCall) decodeRequest(message any) error { return c.format.decode(c.request, message) }

// end takes what the handler has yet to send, with the status of err if that is not nil.
func (c *serverCall) end(err error) (last envelope) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.headerSent && (c.headerFixed || c.header != nil) {
		last.parts, last.header = hasHeader, c.header
	}
	if c.trailer != nil {
		last.parts, last.trailer = last.parts|hasTrailer, c.trailer
	}
	if err != nil {
		last.parts, last.status = last.parts|hasStatus, handlerStatus(err)
	}
	c.call, c.request, c.headerFixed, c.headerSent = nil, nil, true, true
	return last
}

// fail ends a unary call with err.
func (c *serverCall) fail(err error) error {
	last := c.end(err)
	return last.asError(last.appendHead(nil))
}

// Value adds what gRPC's packages look for in a handler's context.
func (c *serverCall) Value(key any) any {
	if key == (serverCallKey{}) {
		return c
	}
	c.mu.Lock()
	if c.values == nil {
		c.values = metadata.NewIncomingContext(peer.NewContext(c.Context, peerOf(c.conn)), orEmpty(c.incoming))
		c.values = grpc.NewContextWithServerTransportStream(c.values, c)
	}
	values := c.values
	c.mu.Unlock()
	return values.Value(key)
}

// AfterFunc spares package context a goroutine for each child.
func (c *serverCall) AfterFunc(f func()) (stop func() bool) { return context.AfterFunc(c.Context, f) }

func (c *serverCall) Method() string { return c.method.name }

func (c *serverCall) SetHeader(md metadata.MD) error {
	if len(md) == 0 {
		return nil
	}
	return c.addHeader(md, false)
}

// SendHeader only fixes the header of a unary call, which travels with the reply.
func (c *serverCall) SendHeader(md metadata.MD) error {
	if err := c.addHeader(md, true); err != nil || c.stream == nil {
		return err
	}
	return c.stream.send(0, nil)
}

func (c *serverCall) addHeader(md metadata.MD, fix bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.headerFixed {
		return errHeaderFixed
	}
	c.header, c.headerFixed = merge(c.header, md), fix
	return nil
}

func (c *serverCall) SetTrailer(md metadata.MD) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.call == nil {
		return errEnded
	}
	c.trailer = merge(c.trailer, md)
	return nil
}
