package harness

import (
	"context"
	"errors"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/mr"
)

// Everything is every right that a peer can have.
const Everything = mr.RemoteRead | mr.RemoteWrite | mr.RemoteAtomic

// Patience outlasts any test that works.
const Patience = 3 * time.Minute

// TB is the part of testing.TB that a peer has too.
type TB interface {
	require.TestingT
	Helper()
	Cleanup(func())
}

// A Side is one process's part in a test. What its methods make is closed when the test ends.
type Side struct {
	TB
	*state
}

type state struct {
	Transport string
	Variant   Variant
	Host      string          // the address to listen on
	Ctx       context.Context // ends with the test, or after Patience

	// The latest that Open, Listen, and Dial or Accept have made.
	Endpoint *endpoint.Endpoint
	Listener *endpoint.Listener
	Conn     *endpoint.Conn

	// The latest from ListenStream, and from DialStream or AcceptStream. Those may also be plain TCP.
	StreamListener net.Listener
	Stream         Stream

	regions sync.Map // by handle
}

func newSide(ctx context.Context, t TB, transport string) *Side {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	t.Cleanup(cancel)
	s := &Side{t, &state{Host: "127.0.0.1", Ctx: ctx}}
	if s.Transport, s.Variant = splitVariant(transport); IsCard(transport) {
		s.Host = os.Getenv("WEFT_RDMA_ADDR")
	}
	return s
}

// Config is as much of endpoint.Config as can be sent to a peer. Without Transports it has
// the test's transport; with AllTransports it has the library's default, or all of the
// host's if that leaves the test's out.
type Config struct {
	Transports, Devices []string
	AllTransports       bool
	RequireRDMA         bool
	PeerTimeout         time.Duration
	MaxSpin             time.Duration
	EarlyBytes          int
	DisableMapping      bool
}

// Impatient is for tests that wait for PeerTimeout. Half of it must do for connecting on a loaded machine.
var Impatient = Config{PeerTimeout: Scale(3*time.Second, 5*time.Second)}

// Expand returns the configuration that c stands for.
func (s *Side) Expand(c Config) endpoint.Config {
	if c.Transports == nil && !c.AllTransports {
		c.Transports = []string{s.Transport}
	}
	if c.AllTransports && ByName(s.Transport) {
		c.Transports = HostTransports()
	}
	if slices.Equal(c.Transports, []string{Rails}) {
		c.Transports, c.Devices = []string{"socket"}, railDevices
	}
	return s.Variant.apply(endpoint.Config{
		Transports: c.Transports, Devices: c.Devices, RequireRDMA: c.RequireRDMA,
		PeerTimeout: c.PeerTimeout, MaxSpin: c.MaxSpin, EarlyBytes: c.EarlyBytes, DisableMapping: c.DisableMapping,
	})
}

// Open opens an endpoint.
func (s *Side) Open(c Config) *endpoint.Endpoint { return s.OpenWith(s.Expand(c)) }

// OpenWith is Open for settings that Config lacks.
func (s *Side) OpenWith(c endpoint.Config) *endpoint.Endpoint {
	s.Helper()
	e, err := endpoint.Open(c)
	require.NoError(s, err)
	s.Cleanup(func() {
		if err := e.Close(); !errors.Is(err, endpoint.ErrPeerLost) { // a test may just have killed it
			assert.NoError(s, err)
		}
	})
	s.Endpoint = e
	return e
}

// Listen listens on Host, and returns the address.
func (s *Side) Listen() string {
	s.Helper()
	l, err := s.Variant.listen(s.Endpoint, net.JoinHostPort(s.Host, "0"))
	require.NoError(s, err)
	s.Listener = l
	return l.Addr().String()
}

// Dial connects to addr.
func (s *Side) Dial(addr string) *endpoint.Conn {
	s.Helper()
	c, err := s.Endpoint.Dial(s.Ctx, addr)
	require.NoError(s, err)
	s.Conn = c
	return c
}

// Accept takes the next connection.
func (s *Side) Accept() *endpoint.Conn {
	s.Helper()
	c, err := s.Listener.Accept(s.Ctx)
	require.NoError(s, err)
	s.Conn = c
	return c
}

// Pair starts a peer that listens, and dials it. It opens this side's endpoint if there is none.
func (s *Side) Pair(c Config) (*endpoint.Conn, *Peer) {
	s.Helper()
	if s.Endpoint == nil {
		s.Open(c)
	}
	peer := s.Spawn(Process{})
	peer.Open(c)
	return s.Connect(peer), peer
}

// Connect dials a peer whose endpoint is open.
func (s *Side) Connect(peer *Peer) *endpoint.Conn {
	s.Helper()
	conn := s.Dial(peer.Listen())
	peer.Accept()
	return conn
}

// Alloc returns a region from Endpoint.Alloc.
func (s *Side) Alloc(size int, access mr.Access) *mr.Region {
	s.Helper()
	return s.keep(s.Endpoint.Alloc(size, access))
}

// Register returns a region from Endpoint.Register.
func (s *Side) Register(buf []byte, access mr.Access) *mr.Region {
	s.Helper()
	return s.keep(s.Endpoint.Register(buf, access))
}

func (s *Side) keep(region *mr.Region, err error) *mr.Region {
	s.Helper()
	require.NoError(s, err)
	s.Cleanup(func() { assert.NoError(s, region.Close()) })
	s.regions.Store(region.Remote(), region)
	return region
}

// MapFile maps a new, sparse file in folder. Regions over it must be made afterwards.
func (s *Side) MapFile(folder string, size int) (*os.File, []byte) {
	s.Helper()
	file, err := os.CreateTemp(folder, "weft-test")
	require.NoError(s, err)
	require.NoError(s, errors.Join(os.Remove(file.Name()), file.Truncate(int64(size))))
	memory, err := unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	require.NoError(s, err)
	s.Cleanup(func() { assert.NoError(s, errors.Join(unix.Munmap(memory), file.Close())) })
	return file, memory
}

// Region returns the one from Alloc or Register that has this handle.
func (s *Side) Region(whole mr.Remote) *mr.Region {
	region, ok := s.regions.Load(whole)
	require.True(s, ok, "%v is not a whole region of this side", whole)
	return region.(*mr.Region)
}

// Timeout returns a context that ends after d.
func (s *Side) Timeout(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(s.Ctx, d)
	s.Cleanup(cancel)
	return ctx
}

// Go calls f on another goroutine. The result waits for it.
func Go(f func() error) (wait func() error) {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return sync.OnceValue(func() error { return <-done })
}

// Promptly fails unless f returns within the promised time, with room for a loaded machine.
func (s *Side) Promptly(promised time.Duration, f func() error) error {
	s.Helper()
	done := make(chan error, 1)
	go func() { done <- f() }()
	select {
	case err := <-done:
		return err
	case <-time.After(Within(promised)):
		require.FailNow(s, "a call did not return in time", "%v is promised; waiting are %s", promised, Goroutines())
		return nil
	}
}

// Eventually waits until done reports true.
func (s *Side) Eventually(what string, done func() bool) {
	s.Helper()
	for start, pause := time.Now(), time.Millisecond; !done(); pause = min(2*pause, 50*time.Millisecond) {
		require.Less(s, time.Since(start), Within(20*time.Second), "still waiting until %s", what)
		time.Sleep(pause)
	}
}

// Together runs f(0) to f(n-1) side by side, and fails if one of them does.
func (s *Side) Together(n int, f func(s *Side, i int)) {
	s.Helper()
	failures := make([]error, n)
	var all sync.WaitGroup
	for i := range n {
		all.Go(func() { failures[i] = s.attempt(func(s *Side) { f(s, i) }) })
	}
	all.Wait()
	require.NoError(s, errors.Join(failures...))
}
