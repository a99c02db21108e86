package ofi

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/mr"
)

var seeds = flag.Int("seeds", 4, "how many random sequences of calls each provider gets")

// eachSeed runs test with one subtest for each seed, so that -run can repeat it.
func eachSeed(t *testing.T, q Query, test func(*script)) {
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			q := q
			if q.Threading = Threading(seed % 2); seed%4 >= 2 && q.Caps.Has(CapTagged) {
				q.Caps |= CapSource | CapDirectedRecv
			}
			test(&script{Rand: rand.New(rand.NewPCG(seed, 16)), t: t, query: q, open: map[uint64]*posted{}})
		})
	}
}

// eachProvider runs test on every reliable software endpoint, with all that it can do.
func eachProvider(t *testing.T, test func(*script)) {
	const caps = CapMsg | CapRMA
	for name, q := range map[string]Query{
		"shm":     {Provider: "shm", Caps: caps | CapTagged | CapAtomic},
		"rxm":     {Provider: "tcp;ofi_rxm", Caps: caps | CapTagged | CapAtomic, Source: loopback, TxSize: 64, RxSize: 64},
		"tcp-rdm": tcpQuery(t, RDM, caps|CapTagged),
		"tcp-msg": tcpQuery(t, MSG, caps),
	} {
		q.Order = OrderSAS
		t.Run(name, func(t *testing.T) { eachSeed(t, q, test) })
	}
}

// Sizes lie around the points at which providers change protocol.
var sizes = []int{0, 1, 8, 100, 200, 4096, 4097, 8192, 16384, 16385, 70_000, 140_000, 300_000}

// Every message is a prefix of text.
var text = pattern(16, slices.Max(sizes))

// A script makes random calls, and checks that each operation completes once and stays in its buffers.
type script struct {
	*rand.Rand
	t        *testing.T
	query    Query
	open     map[uint64]*posted
	lastID   uint64
	careless bool // nothing depends on the order of messages
}

type posted struct {
	Op
	size   int
	memory []byte // what the operation may fill, and a guard byte after it
	result *Completion
}

func pick[T any](s *script, from ...T) T { return from[s.IntN(len(from))] }

// op returns a well-formed operation of n. Reads and writes go to the start of target.
func (s *script) op(n *node, kind OpKind, size int, target Remote) *posted {
	s.lastID++
	p := &posted{Op: Op{Kind: kind, ID: s.lastID, Peer: n.peer, Remote: target}, size: size, memory: make([]byte, size+1)}
	rest, pieces := p.memory[:size], n.info.TxVector
	switch {
	case kind.receives():
		p.Peer, pieces = AnyPeer, n.info.RxVector
		if s.careless {
			p.Peer = pick(s, AnyPeer, n.peer)
		}
	case kind >= OpAtomic:
		p.size, p.memory = 8, make([]byte, 9)
		p.Buffer, p.Remote.Addr = n.buffer(make([]byte, 8)), target.Addr+uint64(len(text))
		p.Atomic = &Atomic{Op: AtomicSum, Type: Uint64, Result: n.buffer(p.memory[:8]), Compare: p.Buffer}
		if kind == OpCompareAtomic {
			p.Atomic.Op = SwapIfEqual
		}
		return p
	case kind != OpRead:
		copy(rest, text)
		p.Flags = pick(s, 0, 0, TransmitComplete, DeliveryComplete)
		if !n.info.WriteDataTakesRecv {
			p.Flags |= pick(s, 0, 0, WithData)
		}
		if size <= n.info.InjectSize && n.info.Provider != "verbs" {
			p.Flags |= pick(s, 0, Inject)
		}
	}
	for range s.IntN(min(pieces, 4)) {
		cut := s.IntN(len(rest) + 1)
		p.Vector, rest = append(p.Vector, n.buffer(rest[:cut])), rest[cut:]
	}
	p.Vector = append(p.Vector, n.buffer(rest))
	return p
}

func (s *script) post(n *node, p *posted) error {
	accepted, err := n.Post([]Op{p.Op})
	if err == ErrAgain {
		return err
	}
	s.t.Logf("%p: %v %d of %d bytes in %d, flags %#x: %v", n.Endpoint, p.Kind, p.ID, p.size, len(p.Vector), p.Flags, err)
	require.Equal(s.t, err == nil, accepted == 1)
	if err == nil {
		s.open[p.ID] = p
	}
	return err
}

func (s *script) reap(n *node) {
	n.reap()
	for _, c := range n.done {
		if c.Kind == 0 {
			continue
		}
		s.t.Logf("completion %d of %d bytes: %v", c.ID, c.Len, c.Err)
		p := s.open[c.ID]
		require.NotNil(s.t, p, "%+v is not outstanding", c)
		require.Equal(s.t, p.Kind, c.Kind)
		require.Zero(s.t, p.memory[p.size], "%v %d overran its buffer", c.Kind, c.ID)
		if c.Err == nil && c.Kind.receives() {
			require.LessOrEqual(s.t, c.Len, p.size)
			require.True(s.t, bytes.Equal(text[:c.Len], p.memory[:c.Len]), "receive %d has other bytes", c.ID)
		}
		p.result = &c
		delete(s.open, c.ID)
	}
	n.done = nil
}

// target exposes text, and a word for atomics after it.
func (*script) target(n *node) *Region {
	return kept(n.domain.Register(append(slices.Clone(text), make([]byte, 8)...), mr.RemoteRead|mr.RemoteWrite|mr.RemoteAtomic))(n.t)
}

func (s *script) kind(info *Info) OpKind {
	kinds := []OpKind{OpSend, OpSend, OpRecv, OpRecv, OpRead, OpWrite}
	if info.Caps.Has(CapTagged) {
		kinds = append(kinds, OpSendTagged, OpRecvTagged)
	}
	if info.Caps.Has(CapAtomic) {
		kinds = append(kinds, pick(s, OpAtomic, OpFetchAtomic, OpCompareAtomic))
	}
	return pick(s, kinds...)
}

func TestRandomTraffic(t *testing.T) { eachProvider(t, randomTraffic) }

// randomTraffic has two live peers post in any order. Everything must complete, and each
// message must reach the receive whose turn it is, whole or as ErrTruncated.
func randomTraffic(s *script) {
	t := s.t
	a, b := newPair(t, s.query)
	a.greet()
	b.greet()
	targets := map[*node]Remote{a: s.target(b).Remote(0), b: s.target(a).Remote(0)}
	t.Cleanup(func() { _, _ = a.Close(), b.Close() }) // after a failure, lets the regions close

	type stream struct {
		to     *node
		tagged bool
	}
	sends, recvs, reads := map[stream][]*posted{}, map[stream][]*posted{}, []*posted{}
	post := func(n *node, kind OpKind) {
		size := pick(s, sizes...)
		if kind.receives() && n.info.isTCP() {
			size = len(text) // a short receive would end the connection
		}
		p := s.op(n, kind, size, targets[n])
		if err := s.post(n, p); err != nil {
			require.True(t, err == ErrAgain || size == 0 && errors.Is(err, errors.ErrUnsupported), err)
			return
		}
		switch kind {
		case OpSend, OpSendTagged:
			to := stream{n.other, kind == OpSendTagged}
			sends[to] = append(sends[to], p)
		case OpRecv, OpRecvTagged:
			to := stream{n, kind == OpRecvTagged}
			recvs[to] = append(recvs[to], p)
		case OpRead:
			reads = append(reads, p)
		}
	}
	for range 200 {
		if n := pick(s, a, b); s.IntN(3) == 0 {
			s.reap(n)
		} else {
			post(n, s.kind(n.info))
		}
	}
	streams := []stream{{a, false}, {a, true}, {b, false}, {b, true}}
	a.until("every operation", func() bool {
		s.reap(a)
		s.reap(b)
		even := true
		for _, to := range streams {
			send, recv := OpSend, OpRecv
			if to.tagged {
				send, recv = OpSendTagged, OpRecvTagged
			}
			if more := len(sends[to]) - len(recvs[to]); more > 0 {
				post(to.to, recv)
			} else if more < 0 && s.IntN(16) == 0 {
				post(to.to.other, send)
			}
			even = even && len(sends[to]) == len(recvs[to])
		}
		return even && len(s.open) == 0
	})

	for _, to := range streams {
		for i, send := range sends[to] {
			require.NoError(t, send.result.Err, "send %d", send.ID)
			if recv := recvs[to][i]; send.size > recv.size {
				require.ErrorIs(t, recv.result.Err, ErrTruncated, "receive %d", recv.ID)
			} else {
				require.NoError(t, recv.result.Err, "receive %d", recv.ID)
				require.Equal(t, send.size, recv.result.Len, "receive %d", recv.ID)
			}
		}
	}
	for _, read := range reads {
		require.NoError(t, read.result.Err)
		require.True(t, bytes.Equal(text[:read.size], read.memory[:read.size]), "read %d", read.ID)
	}
}
