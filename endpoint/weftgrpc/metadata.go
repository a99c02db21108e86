package weftgrpc

import (
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

const (
	// maxHead bounds a request's encoded metadata, and an envelope in the error that ends a stream.
	// It is what package rpc takes at either end of a stream.
	maxHead = 32 << 10

	// A request names its codec in its metadata, as in gRPC.
	contentTypeKey    = "content-type"
	contentTypePrefix = "application/grpc+"
)

// merge adds more to md, which may be nil. Like gRPC it leaves out reserved keys.
func merge(md, more metadata.MD) metadata.MD {
	for key, values := range more {
		if isReserved(key) {
			continue
		}
		if md == nil {
			md = make(metadata.MD, len(more))
		}
		md[key] = append(md[key], values...)
	}
	return md
}

// check applies gRPC's rules, so that what works here works there too.
func check(md metadata.MD) error {
	for key, values := range md {
		if err := checkPair(key, values); err != nil {
			return err
		}
	}
	return nil
}

func checkPair(key string, values []string) error {
	if key == "" || key[0] != ':' && strings.ContainsFunc(key, notInKey) {
		return status.Errorf(codes.Internal, "weftgrpc: the metadata key %q must consist of 0-9, a-z, '-', '_' and '.'", key)
	}
	for _, value := range values {
		if !strings.HasSuffix(key, "-bin") && strings.ContainsFunc(value, notPrintable) {
			return status.Errorf(codes.Internal, "weftgrpc: the metadata key %q has a value that is not printable ASCII, and does not end in -bin", key)
		}
	}
	return nil
}

func notInKey(r rune) bool {
	return (r < 'a' || r > 'z') && (r < '0' || r > '9') && r != '-' && r != '_' && r != '.'
}

func notPrintable(r rune) bool { return r < ' ' || r > '~' }

func isReserved(key string) bool {
	switch key {
	case contentTypeKey, "user-agent", "te", "grpc-message-type", "grpc-encoding", "grpc-message", "grpc-status", "grpc-timeout":
		return true
	}
	return strings.HasPrefix(key, ":")
}

// orEmpty returns metadata that can be added to.
func orEmpty(md metadata.MD) metadata.MD {
	if md == nil {
		return metadata.MD{}
	}
	return md
}
