package weftgrpc

import (
	"bytes"
	"math"
	"reflect"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	protocodec "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// gRPC's default limits on a message.
const (
	defaultMaxRecv = 4 << 20
	defaultMaxSend = math.MaxInt32
)

// A format is how one side of a call encodes and decodes messages, and how large they may be.
type format struct {
	codec
	maxSend, maxRecv int
}

// A codec is one of gRPC's two kinds.
type codec struct {
	v1 encoding.Codec
	v2 encoding.CodecV2
	// inPlace marks gRPC's own codec for protocol buffers, whose work can be done without its copies.
	inPlace bool
}

// registeredCodec returns the codec with that name, which programs may have replaced.
func registeredCodec(name string) (c codec, ok bool) {
	if c.v1 = encoding.GetCodec(name); c.v1 == nil {
		c.v2 = encoding.GetCodecV2(name)
		c.inPlace = c.v2 != nil && packageOf(c.v2) == "google.golang.org/grpc/encoding/proto"
	}
	return c, c.isSet()
}

func defaultFormat() format {
	c, _ := registeredCodec(protocodec.Name) // importing that package registers it
	return format{c, defaultMaxSend, defaultMaxRecv}
}

func (c codec) isSet() bool { return c.v1 != nil || c.v2 != nil }

// packageOf returns the path of the package that declares the type of value, or of what it points to.
func packageOf(value any) string {
	t := reflect.TypeOf(value)
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t.PkgPath()
}

// encode appends message to p. Its error is a status.
func (f *format) encode(p []byte, message any) ([]byte, error) {
	whole, err := f.marshal(p, message)
	if err != nil {
		return nil, status.Errorf(codes.Internal, "weftgrpc: error while marshaling: %v", err)
	}
	if size := len(whole) - len(p); size > f.maxSend {
		return nil, status.Errorf(codes.ResourceExhausted, "weftgrpc: trying to send message larger than max (%d vs. %d)", size, f.maxSend)
	}
	return whole, nil
}

// decode sets message from p, of which it keeps nothing. Its error is a status.
func (f *format) decode(p []byte, message any) error {
	if len(p) > f.maxRecv {
		return status.Errorf(codes.ResourceExhausted, "weftgrpc: received message larger than max (%d vs. %d)", len(p), f.maxRecv)
	}
	if err := f.unmarshal(p, message); err != nil {
		return status.Errorf(codes.Internal, "weftgrpc: failed to unmarshal the received message: %v", err)
	}
	return nil
}

func (c *codec) marshal(p []byte, message any) ([]byte, error) {
	switch m, ok := message.(proto.Message); {
	case message == nil: // gRPC sends an empty message
		return p, nil
	case ok && c.inPlace:
		return proto.MarshalOptions{}.MarshalAppend(p, m)
	case c.v1 != nil:
		encoded, err := c.v1.Marshal(message)
		return append(p, encoded...), err
	}
	pieces, err := c.v2.Marshal(message)
	if err != nil {
		return nil, err
	}
	defer pieces.Free()
	p = slices.Grow(p, pieces.Len())
	for _, piece := range pieces {
		p = append(p, piece.ReadOnlyData()...)
	}
	return p, nil
}

// unmarshal gives other codecs a copy, since they may keep it.
func (c *codec) unmarshal(p []byte, message any) error {
	switch m, ok := message.(proto.Message); {
	case ok && c.inPlace:
		return proto.Unmarshal(p, m)
	case c.v1 != nil:
		return c.v1.Unmarshal(bytes.Clone(p), message)
	}
	return c.v2.Unmarshal(mem.BufferSlice{mem.SliceBuffer(bytes.Clone(p))}, message)
}
