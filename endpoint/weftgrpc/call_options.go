package weftgrpc

import (
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/status"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/endpoint/rpc"
)

// callOptions is what the grpc.CallOptions of one call ask for.
type callOptions struct {
	format       format
	codecName    string // empty for the default
	codecForced  bool
	waitForReady bool
	wantsPeer    bool
	credentials  credentials.PerRPCCredentials
	attachments  []rpc.Attachment
	// results are the options that take something from the call once it has ended.
	results []grpc.CallOption
}

// apply adds options to o. It goes on after an error, so that every grpc.OnFinish hears of it.
func (o *callOptions) apply(options []grpc.CallOption) (err error) {
	for _, option := range options {
		if !o.applyOne(option) && err == nil {
			err = status.Errorf(codes.Internal, "weftgrpc: the call option %T is not supported", option)
		}
	}
	if err != nil || o.codecName == "" || o.codecForced {
		return err
	}
	var ok bool
	if o.format.codec, ok = registeredCodec(o.codecName); !ok {
		return status.Errorf(codes.Internal, "weftgrpc: no codec registered for content-subtype %s", o.codecName)
	}
	return nil
}

func (o *callOptions) applyOne(option grpc.CallOption) (supported bool) {
	switch given := option.(type) {
	case grpc.StaticMethodCallOption, grpc.EmptyCallOption, nil:
	case grpc.HeaderCallOption, grpc.TrailerCallOption, grpc.OnFinishCallOption:
		o.results = append(o.results, option)
	case grpc.PeerCallOption:
		o.results, o.wantsPeer = append(o.results, option), true
	case grpc.FailFastCallOption:
		o.waitForReady = !given.FailFast
	case grpc.MaxRecvMsgSizeCallOption:
		o.format.maxRecv = given.MaxRecvMsgSize
	case grpc.MaxSendMsgSizeCallOption:
		o.format.maxSend = given.MaxSendMsgSize
	case grpc.PerRPCCredsCallOption:
		o.credentials = given.Creds
	case grpc.ContentSubtypeCallOption:
		o.codecName = given.ContentSubtype
	case grpc.ForceCodecCallOption:
		if given.Codec != nil {
			o.forceCodec(codec{v1: given.Codec}, given.Codec.Name())
		}
	case grpc.ForceCodecV2CallOption:
		if given.CodecV2 != nil {
			o.forceCodec(codec{v2: given.CodecV2}, given.CodecV2.Name())
		}
	case grpc.CompressorCallOption:
		return given.CompressorType == "" || given.CompressorType == encoding.Identity
	case attachOption:
		if o.attachments == nil {
			o.attachments = slices.Clip(given.attachments)
		} else {
			o.attachments = append(o.attachments, given.attachments...)
		}
	default:
		// Another package's option can only embed one of gRPC's, and is meant for an interceptor.
		return packageOf(option) != "google.golang.org/grpc"
	}
	return true
}

func (o *callOptions) forceCodec(c codec, name string) {
	if o.format.codec, o.codecForced = c, true; o.codecName == "" {
		o.codecName = strings.ToLower(name)
	}
}

// report gives the results of a call that has ended to the options that ask for them. Its conn may be nil.
func (o *callOptions) report(last *envelope, conn *endpoint.Conn, err error) {
	for _, option := range o.results {
		switch wanted := option.(type) {
		case grpc.HeaderCallOption:
			*wanted.HeaderAddr = last.headerCopy()
		case grpc.TrailerCallOption:
			*wanted.TrailerAddr = last.trailer.Copy()
		case grpc.PeerCallOption:
			if conn != nil {
				*wanted.PeerAddr = *peerOf(conn)
			}
		}
	}
	for _, option := range o.results {
		if wanted, ok := option.(grpc.OnFinishCallOption); ok {
			wanted.OnFinish(err)
		}
	}
}
