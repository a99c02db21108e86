//go:build linux

package conformance

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/endpoint/rpc"
	"github.com/weft/weft/mr"
	"github.com/weft/weft/test/internal/harness"
)

var callTests = []func(*Test){callsFollowTheModel, stoppedServerReachesNoAttachment, lostCallIsNotRepeated}

func TestCalls(t *testing.T)     { harness.OnHost(t, callTests...) }
func TestRDMACalls(t *testing.T) { harness.OnCards(t, callsFollowTheModel) }
func TestCallAllocations(t *testing.T) {
	harness.On(t, harness.Only("shm", "socket"), callsAllocateLittle)
}

// A copyOrder has the server copy the first attachment to the second, through memory of some kind.
type copyOrder struct {
	Access   mr.Access
	Plain    bool
	PageSize int // if set, page by page in reverse
	Rounds   int
}

const maxCopy = 3 * mib

func (o copyOrder) run(span mr.Span, in, out rpc.Attached) (err error) {
	switch span = span.Slice(0, in.Len()); {
	case o.Plain:
		p := make([]byte, in.Len())
		if _, err = in.ReadAt(p, 0); err == nil {
			_, err = out.WriteAt(p, 0)
		}
		return err
	case o.PageSize == 0:
		return errors.Join(in.ReadSpanAt(span, 0), out.WriteSpanAt(span, 0))
	}
	var up, down []int
	for page, count := 0, in.Len()/o.PageSize; page < count; page++ {
		up, down = append(up, page), append(down, count-1-page)
	}
	return errors.Join(in.ReadPages(span, down, up, o.PageSize), out.WritePages(up, span, down, o.PageSize))
}

var servingCalls = harness.NewFunc(func(s *Side, addr string) string {
	pools := map[mr.Access]*mr.Pool{}
	for _, access := range []mr.Access{mr.Local, mr.RemoteRead | mr.RemoteWrite} {
		pool, err := s.Endpoint.NewPool(256*mib, access)
		require.NoError(s, err)
		s.Cleanup(func() { assert.NoError(s, pool.Close()) })
		pools[access] = pool
	}
	server := rpc.NewServer(rpc.ServerConfig{})
	server.Handle("echo", func(_ context.Context, call *rpc.Call) error {
		call.Reply(call.Request())
		return nil
	})
	server.Handle("copy", func(ctx context.Context, call *rpc.Call) error {
		var order copyOrder
		err := json.Unmarshal(call.Request(), &order)
		in, out := call.Attachments()[0], call.Attachments()[1]
		buffer, poolErr := pools[order.Access].Get(ctx, max(in.Len(), 1))
		if poolErr != nil {
			return poolErr
		}
		defer func() { assert.NoError(s, pools[order.Access].Put(buffer)) }()
		for round := 0; round <= order.Rounds && err == nil; round++ {
			err = order.run(buffer.Span, in, out)
		}
		return err
	})
	server.HandleStream("mirror", func(_ context.Context, _ *rpc.Call, stream *rpc.Stream) (err error) {
		for message := []byte(nil); err == nil; {
			if message, err = stream.Recv(message); err == nil {
				err = stream.Send(message)
			} else if err == io.EOF {
				return nil
			}
		}
		return err
	})
	if addr == "" {
		addr = s.Host + ":0"
	}
	listener, err := s.Endpoint.Listen(addr)
	require.NoError(s, err)
	served := harness.Go(func() error { return server.Serve(listener) })
	s.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), harness.Within(time.Second))
		defer cancel()
		assert.NoError(s, errors.Join(server.Shutdown(ctx), served()))
	})
	return listener.Addr().String()
})

func startServer(s *Side, addr string) (*harness.Peer, string) {
	peer := s.Spawn(harness.Process{})
	peer.Open(Config{})
	return peer, servingCalls.On(peer, addr)
}

func newClient(s *Side, addr string) *rpc.Client {
	s.Open(Config{})
	client := rpc.NewClient(s.Endpoint, addr)
	s.Cleanup(func() { assert.NoError(s, client.Close()) })
	return client
}

func (o copyOrder) request() []byte {
	request, _ := json.Marshal(o)
	return request
}

// callsFollowTheModel mixes every kind of call on one connection, and cancels some of them.
func callsFollowTheModel(t *Test) {
	_, addr := startServer(t.Side, "")
	client := newClient(t.Side, addr)
	rounds, mayCancel := 8, t.Transport == "shm" || t.Transport == "socket" // elsewhere a slow peer can then cost the connection
	if mayCancel {
		rounds = 40
	}
	t.Together(harness.Scale(6, 3), func(s *Side, caller int) {
		random := rand.New(rand.NewPCG(18, uint64(caller)))
		memory := s.Alloc(2*maxCopy, mr.Local).Span()
		for range rounds {
			ctx, seed := s.Ctx, Seed(random.Uint32())
			if mayCancel && random.IntN(3) == 0 {
				ctx = s.Timeout(time.Duration(random.IntN(3000)) * time.Microsecond)
			}
			var err error
			switch size := anySize(random, maxCopy); random.IntN(5) {
			case 0:
				var reply []byte
				if reply, err = client.Call(ctx, "echo", seed.Bytes(size), nil); err == nil {
					harness.Equal(s, seed.Bytes(size), reply)
				}
			case 1:
				err = mirror(ctx, s, client, seed, size)
			default:
				err = copyAtRandom(ctx, s, client, random, memory, size)
			}
			if ctx == s.Ctx || !errors.Is(err, context.DeadlineExceeded) {
				require.NoError(s, err)
			}
		}
	})
	require.EqualValues(t, 1, t.Endpoint.Stats().Transports[t.Transport].Connected)
}

func mirror(ctx context.Context, s *Side, client *rpc.Client, seed Seed, size int) error {
	stream, err := client.NewStream(ctx, "mirror", nil)
	if err != nil {
		return err
	}
	sizes := []int{size, 0, size / 3, 5}
	sent := harness.Go(func() error {
		for _, size := range sizes {
			_ = stream.Send(seed.Bytes(size)) // Recv has the outcome
		}
		return stream.CloseSend()
	})
	defer func() { assert.NoError(s, sent()) }()
	for _, size := range sizes {
		message, err := stream.Recv(nil)
		if err != nil {
			return err
		}
		harness.Equal(s, seed.Bytes(size), message)
	}
	if _, err = stream.Recv(nil); err == io.EOF {
		return nil
	}
	return errors.Join(err, errors.New("no end"))
}

func copyAtRandom(ctx context.Context, s *Side, client *rpc.Client, random *rand.Rand, memory mr.Span, size int) error {
	order, pageSize := copyOrder{Plain: random.IntN(3) == 0}, max(size/(1+random.IntN(harness.Scale(1100, 20))), 1)
	if random.IntN(2) == 0 {
		order.Access = mr.RemoteRead | mr.RemoteWrite
	}
	pages := random.Perm(size / pageSize)
	if size = len(pages) * pageSize; random.IntN(2) == 0 && size > 0 {
		order.PageSize = max(pageSize, random.IntN(2)*len(pages)) // either divides the size
	}
	src, dst, seed := memory.Slice(0, size), memory.Slice(maxCopy, size), Seed(random.Uint32())
	in, out, got := rpc.ReadableSpan(src), rpc.WritableSpan(dst), dst.Bytes()
	switch seed.Fill(src.Bytes()); random.IntN(3) {
	case 0:
		got = make([]byte, size)
		in, out = rpc.Readable(seed.Bytes(size)), rpc.Writable(got)
	case 1:
		in, out = rpc.ReadablePages(src, pages, pageSize), rpc.WritablePages(dst, pages, pageSize)
	}
	_, err := client.Call(ctx, "copy", order.request(), nil, in, out)
	if err == nil {
		seed.Check(s, got)
	}
	return err
}

func stoppedServerReachesNoAttachment(t *Test) {
	peer, addr := startServer(t.Side, "")
	client := newClient(t.Side, addr)
	memory := t.Alloc(2*maxCopy, harness.Everything).Span() // which a peer could map
	src, dst := memory.Slice(0, maxCopy), memory.Slice(maxCopy, maxCopy)
	for _, order := range []copyOrder{{Plain: true}, {Access: mr.RemoteRead | mr.RemoteWrite}, {PageSize: 16 * kib}} {
		order.Rounds = 1 << 30
		before := t.Endpoint.Stats().Transports[t.Transport]
		ctx, cancel := context.WithCancel(t.Ctx)
		called := harness.Go(func() error {
			_, err := client.Call(ctx, "copy", order.request(), nil, rpc.ReadableSpan(src), rpc.WritableSpan(dst))
			return err
		})
		t.Eventually("bytes have moved both ways", func() bool {
			return t.Endpoint.Stats().Transports[t.Transport].Send.Bytes > before.Send.Bytes+2*maxCopy
		})
		peer.Stop()
		cancel()
		require.ErrorIs(t, t.Promptly(time.Second, called), context.Canceled)
		Seed(9).Fill(memory.Bytes())
		peer.Continue()
		t.Eventually("the server answers", func() bool {
			_, err := client.Call(t.Ctx, "echo", nil, nil)
			return err == nil
		})
		time.Sleep(moment)
		Seed(9).Check(t, memory.Bytes())
	}
	require.Zero(t, peer.Stats().Transports[t.Transport].MappedBytes)
	if !harness.ByName(t.Transport) {
		require.EqualValues(t, 1, t.Endpoint.Stats().Transports[t.Transport].Connected)
	}
}

func lostCallIsNotRepeated(t *Test) {
	peer, addr := startServer(t.Side, "")
	client := newClient(t.Side, addr)
	conn, err := client.Connect(t.Ctx)
	require.NoError(t, err)
	stream, err := client.NewStream(t.Ctx, "mirror", nil)
	require.NoError(t, err)
	called := harness.Go(func() error {
		_, err := client.Call(t.Ctx, "copy", copyOrder{Rounds: 1 << 30}.request(), nil, rpc.Readable(make([]byte, 8)), rpc.Writable(make([]byte, 8)))
		return err
	})
	t.Eventually("the call runs", func() bool { return t.Endpoint.Stats().Transports[t.Transport].Send.Ops > 20 })
	peer.Kill()
	_, err = stream.Recv(nil)
	for _, err := range []error{err, t.Promptly(time.Second, called)} {
		require.Equal(t, rpc.Unavailable, rpc.CodeOf(err), err)
		require.True(t, rpc.MayHaveRun(err))
	}
	<-conn.Done()
	successor, _ := startServer(t.Side, addr)
	_, err = client.Call(t.Ctx, "echo", nil, nil)
	require.NoError(t, err)
	require.NotContains(t, successor.Stats().CallsServed, "copy")
}

// countCallAllocations runs in a peer, since other tests allocate in this process.
var countCallAllocations = harness.NewStep(func(s *Side) {
	const runs = 500
	server, addr := startServer(s, "")
	client, request, reply := newClient(s, addr), make([]byte, 64), make([]byte, 64)
	call := func() {
		if _, err := client.Call(s.Ctx, "echo", request, reply); err != nil {
			require.NoError(s, err)
		}
	}
	for range runs {
		call()
	}
	before := mallocs.On(server, None{})
	assert.Zero(s, testing.AllocsPerRun(runs, call))
	assert.Less(s, mallocs.On(server, None{})-before, 2*runs+askingAllowance)

	order, in, out := copyOrder{}.request(), make([]byte, mib), make([]byte, mib)
	assert.Zero(s, testing.AllocsPerRun(runs/5, func() {
		if _, err := client.Call(s.Ctx, "copy", order, nil, rpc.Readable(in), rpc.Writable(out)); err != nil {
			require.NoError(s, err)
		}
	}))
})

func callsAllocateLittle(t *Test) {
	if harness.Instrumented {
		t.T.Skip("this build allocates more")
	}
	if t.Variant.TLS {
		t.T.Skip("crypto/tls allocates whenever it reads")
	}
	countCallAllocations.On(t.Spawn(harness.Process{Fresh: true}), None{})
}
