package ofi

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/lifetime"
	"github.com/weft/weft/memmon"
	"github.com/weft/weft/mr"
)

const patience = 30 * time.Second

var loopback = IPAddress(netip.MustParseAddrPort("127.0.0.1:0"))

// needLibrary skips where libfabric cannot load, except in CI, and fails a test that leaks.
func needLibrary(t testing.TB) Version {
	version, err := LibraryVersion()
	if errors.Is(err, errors.ErrUnsupported) && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	require.NoError(t, err)
	if len(lifetime.Live()) == 0 { // otherwise an earlier call is watching
		t.Cleanup(func() {
			assert.Empty(t, lifetime.Live(), "native handles")
			assert.Zero(t, memmon.References(), "references to the monitor")
		})
	}
	return version
}

func nativeTCP(t testing.TB) string {
	if needLibrary(t).AtLeast(1, 18) {
		return "tcp"
	}
	return "net"
}

func tcpQuery(t testing.TB, kind EndpointType, caps Caps) Query {
	return Query{Provider: nativeTCP(t), Type: kind, Caps: caps, Source: loopback}
}

func verbsQuery(t testing.TB, provider string, kind EndpointType, caps Caps) Query {
	addr := os.Getenv("WEFT_RDMA_ADDR")
	if addr == "" {
		t.Skip("WEFT_RDMA_ADDR is not set")
	}
	source := IPAddress(netip.AddrPortFrom(netip.MustParseAddr(addr), 0))
	return Query{Provider: provider, Type: kind, Caps: caps, Source: source, TxSize: 128, RxSize: 128}
}

// eachReliable runs test on every reliable software endpoint.
func eachReliable(t *testing.T, caps Caps, test func(*testing.T, Query)) {
	queries := map[string]Query{
		"shm":     {Provider: "shm", Type: RDM, Caps: caps},
		"tcp-rdm": tcpQuery(t, RDM, caps),
		"rxm":     {Provider: "tcp;ofi_rxm", Type: RDM, Caps: caps, Source: loopback},
	}
	if !caps.Has(CapTagged) {
		queries["tcp-msg"] = tcpQuery(t, MSG, caps)
	}
	for name, q := range queries {
		t.Run(name, func(t *testing.T) { test(t, q) })
	}
}

func find(t testing.TB, q Query) *Info {
	needLibrary(t)
	d, err := Discover(q)
	require.NoError(t, err)
	return d.Found[0]
}

// kept checks that an object opened, and closes it with the test.
func kept[T io.Closer](object T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, object.Close()) })
		return object
	}
}

func deadline(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	return ctx
}

func pattern(seed uint64, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8)}).Read(data)
	return data
}

// A node is an endpoint with a fabric, domain and queues of its own.
type node struct {
	*Endpoint
	t      testing.TB
	fabric *Fabric
	domain *Domain
	cq     *CQ
	av     *AV
	eq     *EQ
	peer   Peer
	other  *node
	done   []Completion // reaped, and not yet asked for
	events []Event
}

func newHost(t testing.TB, info *Info) *node { return newHostWith(t, info, DomainConfig{}) }

func newHostWith(t testing.TB, info *Info, config DomainConfig) *node {
	n := &node{t: t, fabric: kept(OpenFabric(info))(t)}
	n.domain = kept(n.fabric.OpenDomain(config))(t)
	n.cq = kept(n.domain.OpenCQ(CQConfig{Size: 1024}))(t)
	if info.Type == MSG {
		n.eq = kept(n.fabric.OpenEQ(EQConfig{}))(t)
	} else {
		n.av = kept(n.domain.OpenAV(4))(t)
	}
	return n
}

func (n *node) open(config EndpointConfig, options ...option) *node {
	config.CQ, config.AV, config.EQ = n.cq, n.av, n.eq
	for _, apply := range options {
		apply(n, &config)
	}
	n.Endpoint = kept(n.domain.OpenEndpoint(config))(n.t)
	return n
}

type option func(*node, *EndpointConfig)

func selective(_ *node, config *EndpointConfig) { config.SelectiveCompletion = true }

// newPair returns two nodes that are each other's peer.
func newPair(t testing.TB, q Query, options ...option) (a, b *node) {
	info := find(t, q)
	return join(t, newHost(t, info), newHost(t, info), options...)
}

func join(t testing.TB, a, b *node, options ...option) (_, _ *node) {
	a.other, b.other = b, a
	if a.domain.info.Type != MSG {
		a.open(EndpointConfig{}, options...)
		b.open(EndpointConfig{}, options...)
		a.meet(b.name())
		b.meet(a.name())
		return a, b
	}
	name := b.listen()
	require.NoError(t, a.open(EndpointConfig{Destination: name}, options...).Connect(name, nil))
	b.open(EndpointConfig{Request: b.event(EventRequest).Request}, options...)
	require.NoError(t, b.Accept(nil))
	a.event(EventConnected)
	b.event(EventConnected)
	return a, b
}

func (n *node) name() Address {
	name, err := n.Name()
	require.NoError(n.t, err)
	return name
}

func (n *node) meet(name Address) {
	var err error
	n.peer, err = n.av.Insert(name)
	require.NoError(n.t, err)
}

func (n *node) listen() Address {
	name, err := kept(n.fabric.Listen(nil, n.eq))(n.t).Name()
	require.NoError(n.t, err)
	return name
}

// until drives both nodes until done holds.
func (n *node) until(what string, done func() bool) {
	n.t.Helper()
	for start := time.Now(); !done(); {
		if time.Since(start) > patience {
			n.t.Fatal("gave up waiting for", what)
		}
		n.reap()
		if n.other != nil {
			n.other.reap()
		}
	}
}

func (n *node) reap() {
	var out [16]Completion
	got, err := n.cq.Poll(out[:])
	if err != nil && !errors.Is(err, ErrClosed) {
		n.t.Fatal(err)
	}
	n.done = append(n.done, out[:got]...)
	if n.eq != nil {
		if event, ok, _ := n.eq.Poll(); ok {
			n.events = append(n.events, event)
		}
	}
}

func (n *node) event(kind EventKind) Event {
	n.t.Helper()
	n.until(kind.String(), func() bool { return len(n.events) > 0 })
	event := n.events[0]
	n.events = n.events[1:]
	require.Equal(n.t, kind, event.Kind, "%+v", event)
	return event
}

// retry repeats a post until it is not ErrAgain.
func (n *node) retry(post func() error) {
	n.t.Helper()
	var err error
	n.until("room", func() bool { err = post(); return err != ErrAgain })
	require.NoError(n.t, err)
}

func (n *node) post(ops ...Op) {
	n.t.Helper()
	for i := range ops {
		if ops[i].Peer != AnyPeer {
			ops[i].Peer = n.peer
		}
	}
	n.retry(func() error {
		posted, err := n.Post(ops)
		ops = ops[posted:]
		return err
	})
}

// next returns the next completion, whatever its outcome.
func (n *node) next() Completion {
	n.t.Helper()
	n.until("a completion", func() bool { return len(n.done) > 0 })
	c := n.done[0]
	n.done = n.done[1:]
	return c
}

func (n *node) expect(kind OpKind, id uint64) Completion {
	n.t.Helper()
	c := n.next()
	require.NoError(n.t, c.Err)
	require.Equal(n.t, kind, c.Kind)
	require.Equal(n.t, id, c.ID)
	return c
}

func (n *node) expose(buf []byte, access mr.Access) *Region {
	return kept(n.Register(buf, access))(n.t)
}

// buffer names p in the plainest way that the provider allows.
func (n *node) buffer(p []byte) Buffer {
	if len(p) == 0 || !n.info.MRMode.Has(MRLocal) {
		return Bytes(p)
	}
	return n.expose(p, mr.Local).Buffer(0, len(p))
}
