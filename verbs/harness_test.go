package verbs

import (
	"context"
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/rdmatest"
	"github.com/weft/weft/mr"
)

const everything = mr.RemoteRead | mr.RemoteWrite | mr.RemoteAtomic

// A node is one end of a test: its own open device, with one of everything.
type node struct {
	t      *testing.T
	at     Location
	device *Device
	pd     *PD
	cq     *CQ
	qp     *QP
	region *Region
}

func briefly(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

func newNode(t *testing.T, config QPConfig) *node {
	addr := rdmatest.Addr(t)
	rdmatest.CheckLeaks(t)
	return newNodeAt(t, addr, config)
}

func newNodeAt(t *testing.T, addr netip.Addr, config QPConfig) *node {
	t.Helper()
	at, err := Locate(addr)
	require.NoError(t, err)
	n := &node{t: t, at: at, device: rdmatest.Own(Open(at.Device.Name))(t)}
	n.pd = rdmatest.Own(n.device.NewPD())(t)
	n.cq = rdmatest.Own(n.device.NewCQ(2048))(t)
	n.region = rdmatest.Own(n.pd.Register(make([]byte, 1<<17), everything, Windows))(t)
	n.qp = n.newQP(config)
	return n
}

func (n *node) newQP(config QPConfig) *QP {
	config.SendCQ, config.Port = n.cq, n.at.Port.Number
	return rdmatest.Own(n.pd.NewQP(config))(n.t)
}

func newPair(t *testing.T, config QPConfig) (a, b *node) {
	a, b = newNode(t, config), newNode(t, config)
	join(a, b)
	return a, b
}

func join(a, b *node) {
	require.NoError(a.t, a.qp.Connect(b.peer(), Path{Source: a.at.GID}))
	require.NoError(a.t, b.qp.Connect(a.peer(), Path{Source: b.at.GID}))
}

func (n *node) peer() Peer {
	peer, err := n.qp.Peer(n.at.GID)
	require.NoError(n.t, err)
	return peer
}

func (n *node) fill(seed byte) []byte {
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(n.region.Bytes())
	return n.region.Bytes()
}

func (n *node) remote(offset int) Remote {
	remote := n.region.Remote()
	remote.Addr += uint64(offset)
	return remote
}

func (n *node) post(requests ...SendRequest) {
	n.t.Helper()
	posted, err := n.qp.PostSend(requests)
	require.NoError(n.t, err)
	require.Equal(n.t, len(requests), posted)
}

func (n *node) receive(requests ...RecvRequest) {
	n.t.Helper()
	posted, err := n.qp.PostRecv(requests)
	require.NoError(n.t, err)
	require.Equal(n.t, len(requests), posted)
}

func (n *node) next() *Completion {
	n.t.Helper()
	var out [1]Completion
	_, err := n.cq.Wait(rdmatest.Patience(n.t), out[:])
	require.NoError(n.t, err)
	return &out[0]
}

func (n *node) succeed(kind CompletionKind) *Completion {
	n.t.Helper()
	c := n.next()
	require.NoError(n.t, c.Err())
	require.Equal(n.t, kind, c.Kind)
	return c
}

// do runs one request to its completion.
func (n *node) do(request SendRequest) error {
	n.t.Helper()
	request.Flags |= Signal
	n.post(request)
	return n.next().Err()
}
