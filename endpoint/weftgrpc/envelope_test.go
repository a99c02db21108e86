package weftgrpc

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

func randomEnvelope(t testing.TB, seed uint64) envelope {
	random := rand.New(rand.NewPCG(seed, 0))
	text := func() string {
		p := make([]byte, random.IntN(1<<random.IntN(9)))
		for i := range p {
			p[i] = byte(random.Uint64())
		}
		return string(p)
	}
	pairs := func() (md metadata.MD) {
		for range random.IntN(4) {
			md = merge(md, metadata.MD{"k" + text(): {text(), text()}})
		}
		return md
	}
	e := envelope{parts: parts(random.Uint64()) & allParts, message: []byte{}}
	if e.has(hasHeader) {
		e.header = pairs()
	}
	if e.has(hasTrailer) {
		e.trailer = pairs()
	}
	if e.has(hasStatus) {
		var err error
		e.status, err = status.New(codes.Code(max(random.Uint32()>>random.IntN(32), 1)), text()).WithDetails(wrapperspb.Bytes([]byte(text())))
		require.NoError(t, err)
	}
	if e.has(hasMessage) {
		e.message = []byte(text())
	}
	return e
}

func (e envelope) encoded() []byte { return append(e.appendHead(nil), e.message...) }

func requireRoundTrip(t *testing.T, e envelope) {
	var again envelope
	require.NoError(t, again.parse(e.encoded()))
	require.Equal(t, []any{e.status.Code(), e.status.Message()}, []any{again.status.Code(), again.status.Message()})
	require.True(t, proto.Equal(e.status.Proto(), again.status.Proto()))
	e.status, again.status = nil, nil
	require.Equal(t, e, again)
}

func TestEnvelopesSurviveAndTheirStumpsDoNot(t *testing.T) {
	for seed := range uint64(100) {
		e := randomEnvelope(t, seed)
		requireRoundTrip(t, e)
		head := e.appendHead(nil)
		for size := range head {
			require.Error(t, new(envelope).parse(head[:size]), "seed %d, %d bytes", seed, size)
		}
	}
}

func FuzzEnvelope(f *testing.F) {
	for seed := range uint64(32) {
		f.Add(randomEnvelope(f, seed).encoded())
	}
	f.Add([]byte{byte(hasHeader), 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f})
	f.Add([]byte{byte(hasStatus), 0, 0, 0})
	f.Fuzz(func(t *testing.T, p []byte) {
		var e, request envelope
		if e.parse(p) == nil {
			require.Equal(t, e.has(hasStatus), e.status.Err() != nil)
			requireRoundTrip(t, e)
		}
		if request.parseRequest(p) == nil {
			require.Equal(t, e, request)
		}
	})
}
