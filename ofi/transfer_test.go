package ofi

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/mr"
)

func TestMessages(t *testing.T) { eachReliable(t, CapMsg, testMessages) }

func testMessages(t *testing.T, q Query) {
	a, b := newPair(t, q)
	inject := a.info.InjectSize
	for i, size := range []int{0, 1, inject, inject + 1, 70_001, 1<<20 + 3} {
		id, sent, got := uint64(i)<<40|7, pattern(uint64(i), size), make([]byte, size+5)
		require.NoError(t, b.Recv(b.buffer(got), id))
		source := a.buffer(sent)
		a.retry(func() error { return a.Send(source, a.peer, ^id) })
		require.Equal(t, size, b.expect(OpRecv, id).Len)
		require.Equal(t, size, a.expect(OpSend, ^id).Len)
		require.True(t, bytes.Equal(sent, got[:size]), "%d bytes", size)
	}

	sent, got := pattern(9, inject), make([]byte, inject)
	require.NoError(t, b.Recv(b.buffer(got), 1))
	a.retry(func() error { return a.Inject(sent, a.peer) })
	clear(sent)
	b.expect(OpRecv, 1)
	require.Equal(t, pattern(9, inject), got)
	require.Empty(t, a.done)

	require.NoError(t, b.Recv(b.buffer(got), 2))
	a.post(Op{Kind: OpSend, Buffer: Bytes([]byte("copied")), Flags: Inject})
	require.Equal(t, "copied", string(got[:b.expect(OpRecv, 2).Len]))
}

func TestVectors(t *testing.T) { eachReliable(t, CapMsg, testVectors) }

func testVectors(t *testing.T, q Query) {
	a, b := newPair(t, q)
	random := rand.New(rand.NewPCG(1, 2))
	split := func(n *node, p []byte, limit int) (parts []Buffer) {
		for range random.IntN(limit) {
			cut := 1 + random.IntN(len(p)/2)
			parts, p = append(parts, n.buffer(p[:cut])), p[cut:]
		}
		if parts = append(parts, n.buffer(p)); len(parts) < limit {
			parts = slices.Insert(parts, random.IntN(len(parts)+1), Buffer{})
		}
		return parts
	}
	for round := range uint64(20) {
		size := 64 + random.IntN(40_000)
		sent, got := pattern(round, size), make([]byte, size)
		b.post(Op{Kind: OpRecv, Vector: split(b, got, min(b.info.RxVector, 4))})
		a.post(Op{Kind: OpSend, Vector: split(a, sent, min(a.info.TxVector, 4)), Flags: WithData, Data: round})
		c := b.expect(OpRecv, 0)
		a.expect(OpSend, 0)
		require.True(t, c.HasData)
		require.Equal(t, round, c.Data)
		require.True(t, bytes.Equal(sent, got[:c.Len]))
	}
}

func TestTagged(t *testing.T) { eachReliable(t, CapTagged, testTagged) }

func testTagged(t *testing.T, q Query) {
	a, b := newPair(t, q)
	exact, masked := make([]byte, 5), make([]byte, 6)
	require.NoError(t, b.RecvTagged(b.buffer(exact), 0x100, 0, 1))
	require.NoError(t, b.RecvTagged(b.buffer(masked), 0x200, 0xff, 2))
	a.retry(func() error { return a.InjectTagged([]byte("masked"), a.peer, 0x2ab) })
	require.EqualValues(t, 0x2ab, b.expect(OpRecvTagged, 2).Tag)
	source := a.buffer([]byte("exact"))
	a.retry(func() error { return a.SendTagged(source, a.peer, 0x100, 3) })
	b.expect(OpRecvTagged, 1)
	a.expect(OpSendTagged, 3)
	require.Equal(t, "exact masked", string(exact)+" "+string(masked))
}

func TestReadAndWrite(t *testing.T) {
	eachReliable(t, CapMsg|CapRMA, testReadAndWrite)
	t.Run("shm-virtual-addresses", func(t *testing.T) {
		q := Query{Provider: "shm", Caps: CapMsg | CapRMA, MRMode: MRAll}
		require.True(t, find(t, q).MRMode.Has(MRVirtAddr))
		testReadAndWrite(t, q)
	})
}

func testReadAndWrite(t *testing.T, q Query) {
	a, b := newPair(t, q)
	const size, offset = 300_000, 17
	target := make([]byte, size+2*offset)
	region := b.expose(target, mr.RemoteRead|mr.RemoteWrite)
	sent, got := pattern(1, size), make([]byte, size)

	if b.info.WriteDataTakesRecv {
		require.NoError(t, b.Recv(Buffer{}, 0))
	}
	a.post(Op{Kind: OpWrite, ID: 1, Buffer: a.buffer(sent), Remote: region.Remote(offset), Flags: WithData, Data: 42})
	c := b.next()
	require.NoError(t, c.Err)
	require.True(t, c.PeerWrite && c.HasData)
	require.EqualValues(t, 42, c.Data)
	a.expect(OpWrite, 1)
	require.True(t, bytes.Equal(slices.Concat(make([]byte, offset), sent, make([]byte, offset)), target))

	local := a.expose(got, mr.Local)
	a.retry(func() error { return a.Read(Registered(got, local.Keys().Local), a.peer, region.Remote(offset), 2) })
	require.Equal(t, size, a.expect(OpRead, 2).Len)
	require.True(t, bytes.Equal(sent, got))
}

func TestDeliveryComplete(t *testing.T) {
	eachReliable(t, CapRMA, func(t *testing.T, q Query) {
		q.Completion = DeliveryComplete
		a, b := newPair(t, q)
		target := make([]byte, 100)
		region := b.expose(target, mr.RemoteWrite)
		a.post(Op{Kind: OpWrite, Buffer: Bytes(pattern(1, 100)), Remote: region.Remote(0), Flags: DeliveryComplete})
		a.expect(OpWrite, 0)
		require.Equal(t, pattern(1, 100), target)
	})
}

func TestSilentOperations(t *testing.T) { eachReliable(t, CapMsg|CapRMA, testSilent) }

func testSilent(t *testing.T, q Query) {
	a, b := newPair(t, q, selective)
	sent, target := pattern(3, 64), make([]byte, 64)
	source, region := a.expose(sent, mr.Local), b.expose(target, mr.RemoteWrite)
	var ops []Op
	for i := range 8 {
		ops = append(ops, Op{Kind: OpWrite, ID: uint64(i), Buffer: source.Buffer(8*i, 8), Remote: region.Remote(8 * i), Flags: Silent | More})
	}
	ops[7].Flags = 0
	a.post(ops...)
	a.expect(OpWrite, 7)
	a.until("the data", func() bool { return bytes.Equal(sent, target) })
	require.Empty(t, a.done)

	_, err := a.Post([]Op{{Kind: OpWrite, Peer: a.peer, Buffer: Bytes(sent), Flags: Silent}})
	require.ErrorIs(t, err, syscall.EINVAL, "nothing would unpin the slice")
}

func TestAtomics(t *testing.T) {
	t.Run("shm", func(t *testing.T) { testAtomics(t, Query{Provider: "shm", Caps: CapAtomic}) })
	t.Run("rxm", func(t *testing.T) {
		testAtomics(t, Query{Provider: "tcp;ofi_rxm", Caps: CapAtomic, Source: loopback})
	})
}

func testAtomics(t *testing.T, q Query) {
	a, b := newPair(t, q)
	at := b.expose(make([]byte, 64), mr.RemoteAtomic).Remote(8)
	word := func(n uint64) Buffer { return a.buffer(binary.NativeEndian.AppendUint64(nil, n)) }
	apply := func(kind OpKind, op AtomicOp, operand, compare uint64) uint64 {
		old := make([]byte, 8)
		a.post(Op{Kind: kind, Buffer: word(operand), Remote: at,
			Atomic: &Atomic{Op: op, Type: Uint64, Result: a.buffer(old), Compare: word(compare)}})
		a.expect(kind, 0)
		return binary.NativeEndian.Uint64(old)
	}
	apply(OpAtomic, AtomicWrite, 40, 0)
	require.EqualValues(t, 40, apply(OpFetchAtomic, AtomicSum, 2, 0))
	require.EqualValues(t, 42, apply(OpCompareAtomic, SwapIfEqual, 1, 41))
	require.EqualValues(t, 42, apply(OpCompareAtomic, SwapIfEqual, 7, 42))
	require.EqualValues(t, 7, apply(OpFetchAtomic, AtomicRead, 0, 0))

	limit, err := a.AtomicLimit(OpFetchAtomic, AtomicSum, Uint64)
	require.NoError(t, err)
	require.Positive(t, limit)
	_, err = a.AtomicLimit(OpFetchAtomic, AtomicXor, Float64)
	require.ErrorIs(t, err, errors.ErrUnsupported)
	for _, bad := range []*Atomic{nil, {Op: SwapIfEqual}, {Type: 99}, {Op: AtomicSum, Type: Uint64, Result: Bytes(make([]byte, 4))}} {
		_, err = a.Post([]Op{{Kind: OpFetchAtomic, Peer: a.peer, Buffer: word(1), Remote: at, Atomic: bad}})
		require.ErrorIs(t, err, syscall.EINVAL)
	}
}

func TestDatagrams(t *testing.T) {
	a, b := newPair(t, Query{Provider: "udp", Type: DGRAM, Caps: CapMsg | CapSource, Source: loopback})
	got := make([]byte, 100)
	require.NoError(t, b.Recv(Bytes(got), 1))
	a.post(Op{Kind: OpSend, Buffer: Bytes([]byte("datagram")), ID: 2})
	a.expect(OpSend, 2)
	c := b.expect(OpRecv, 1)
	require.Equal(t, "datagram", string(got[:c.Len]))
	require.Equal(t, b.peer, c.Source)
	require.ErrorIs(t, a.Send(Bytes(make([]byte, a.info.MaxMessage+1)), a.peer, 0), syscall.EMSGSIZE)
}

func TestCancel(t *testing.T) {
	eachReliable(t, CapTagged, func(t *testing.T, q Query) {
		a, b := newPair(t, q)
		withdrawn, standing := make([]byte, 4), make([]byte, 4)
		require.NoError(t, b.RecvTagged(Bytes(withdrawn), 0, 0, 1))
		require.NoError(t, b.RecvTagged(Bytes(standing), 0, 0, 2))
		require.NoError(t, b.Cancel(99))
		require.NoError(t, b.Cancel(1))
		c := b.next()
		require.ErrorIs(t, c.Err, ErrCanceled)
		require.EqualValues(t, 1, c.ID)
		a.retry(func() error { return a.InjectTagged([]byte("kept"), a.peer, 0) })
		b.expect(OpRecvTagged, 2)
		require.Equal(t, "\x00\x00\x00\x00kept", string(withdrawn)+string(standing))
	})
}

func TestShortReceiveFails(t *testing.T) {
	eachReliable(t, CapMsg, func(t *testing.T, q Query) {
		a, b := newPair(t, q)
		got := make([]byte, 16)
		require.NoError(t, b.Recv(Bytes(got[:4]), 5))
		a.retry(func() error { return a.Inject([]byte("too long for it"), a.peer) })
		c := b.next()
		require.EqualValues(t, 5, c.ID)
		require.ErrorIs(t, c.Err, ErrTruncated)
		require.Equal(t, make([]byte, 12), got[4:])
	})
}

func TestBatchIsAcceptedUpToTheQueueSize(t *testing.T) {
	const size = 300 // more than one call into C stages
	small := func(n *node, config *EndpointConfig) {
		n.cq = kept(n.domain.OpenCQ(CQConfig{Size: size}))(t)
		config.CQ = n.cq
	}
	a, b := newPair(t, Query{Provider: "shm"}, small)
	got := make([]byte, size+10)
	var recvs, sends []Op
	for i := range got {
		recvs = append(recvs, Op{Kind: OpRecv, ID: uint64(i), Buffer: Bytes(got[i : i+1])})
		sends = append(sends, Op{Kind: OpSend, ID: uint64(i), Buffer: Bytes([]byte{byte(i)})})
	}
	n, err := b.Post(recvs)
	require.Equal(t, size, n)
	require.Equal(t, ErrAgain, err)
	a.post(sends...)
	b.post(recvs[n:]...)
	for i := range got {
		b.expect(OpRecv, uint64(i))
		require.Equal(t, byte(i), got[i])
	}
}

func TestSeparateReceiveQueue(t *testing.T) {
	queues := map[*node]*CQ{}
	a, b := newPair(t, Query{Provider: "shm"}, func(n *node, config *EndpointConfig) {
		config.RecvCQ = kept(n.domain.OpenCQ(CQConfig{}))(t)
		queues[n] = config.RecvCQ
	})
	a.post(Op{Kind: OpRecv, ID: 1}, Op{Kind: OpSend, ID: 2})
	b.post(Op{Kind: OpRecv, ID: 3}, Op{Kind: OpSend, ID: 4})
	a.expect(OpSend, 2)
	out := make([]Completion, 4)
	n, err := queues[a].Wait(deadline(t), out)
	require.NoError(t, err)
	require.Equal(t, 1, n)
	require.EqualValues(t, 1, out[0].ID)
}

func TestBadOperationsAreRefused(t *testing.T) {
	a, b := newPair(t, Query{Provider: "shm", Caps: CapMsg})
	buf := make([]byte, a.info.InjectSize+1)
	region, closed, foreign := a.expose(buf, mr.Local), a.expose(buf, mr.Local), b.expose(buf, mr.Local)
	require.NoError(t, closed.Close())
	for name, c := range map[string]struct {
		op   Op
		want error
	}{
		"no kind":        {Op{}, syscall.EINVAL},
		"unknown kind":   {Op{Kind: 200}, syscall.EINVAL},
		"no capability":  {Op{Kind: OpWrite}, errors.ErrUnsupported},
		"unknown flag":   {Op{Kind: OpSend, Flags: 1 << 16}, syscall.EINVAL},
		"not selective":  {Op{Kind: OpSend, Flags: Silent}, syscall.EINVAL},
		"unknown peer":   {Op{Kind: OpSend, Peer: 77}, syscall.EINVAL},
		"any peer":       {Op{Kind: OpSend, Peer: AnyPeer}, syscall.EINVAL},
		"long vector":    {Op{Kind: OpSend, Vector: make([]Buffer, 17)}, syscall.EINVAL},
		"large inject":   {Op{Kind: OpSend, Flags: Inject, Buffer: region.Buffer(0, len(buf))}, syscall.EMSGSIZE},
		"past the end":   {Op{Kind: OpSend, Buffer: region.Buffer(1, len(buf))}, syscall.EINVAL},
		"closed region":  {Op{Kind: OpSend, Vector: []Buffer{region.Buffer(0, 1), closed.Buffer(0, 1)}}, ErrClosed},
		"foreign region": {Op{Kind: OpSend, Buffer: foreign.Buffer(0, 1)}, syscall.EINVAL},
	} {
		n, err := a.Post([]Op{{Kind: OpRecv}, c.op, {Kind: OpRecv}})
		require.Equal(t, 1, n, name)
		require.ErrorIs(t, err, c.want, name)
	}
	require.ErrorIs(t, a.Inject(buf, a.peer), syscall.EMSGSIZE)
	require.NoError(t, region.Close(), "a refused operation holds nothing")

	require.NoError(t, a.av.Remove(a.peer))
	require.ErrorIs(t, a.Inject(nil, a.peer), syscall.EINVAL)
	require.ErrorIs(t, a.av.Remove(a.peer), syscall.EINVAL)
	for _, address := range []Address{nil, Address("unterminated://x"), loopback} {
		_, err := a.av.Insert(address)
		require.ErrorIs(t, err, syscall.EINVAL)
	}
}

func TestDataPathDoesNotAllocate(t *testing.T) {
	eachReliable(t, CapMsg, func(t *testing.T, q Query) {
		a, b := newPair(t, q)
		got := make([]byte, 64)
		source := a.expose(make([]byte, 64), mr.Local)
		round := func() {
			var out [4]Completion
			var onStack [8]byte
			err := errors.Join(b.Recv(Bytes(got), 1), b.Recv(Bytes(got), 2),
				a.Inject(onStack[:], a.peer), a.Send(source.Buffer(0, 64), a.peer, 3))
			for left := 3; left > 0 && err == nil; {
				sent, _ := a.cq.Poll(out[:])
				received, _ := b.cq.Poll(out[:])
				left -= sent + received
			}
			if err != nil {
				t.Fatal(err)
			}
		}
		a.greet()
		require.Zero(t, testing.AllocsPerRun(200, round))
	})
}

// greet passes a first message, after which posts to the peer no longer give ErrAgain.
func (n *node) greet() {
	require.NoError(n.t, n.other.Recv(Buffer{}, 0))
	n.retry(func() error { return n.Inject(nil, n.peer) })
	n.other.expect(OpRecv, 0)
}
