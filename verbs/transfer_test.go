package verbs

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/rdmatest"
	"github.com/weft/weft/mr"
)

func TestRDMASendAndReceive(t *testing.T) {
	rdmatest.CheckKernelLeaks(t)
	a, b := newPair(t, QPConfig{})
	for i, size := range []int{0, 1, 4095, 4097, 100_000} {
		sent := a.fill(byte(i))[:size]
		b.receive(RecvRequest{ID: 7, Local: b.region.Buffer(0, 100_000)})
		a.post(SendRequest{ID: 9, Op: Send, Local: a.region.Buffer(0, size), Flags: Signal})
		require.EqualValues(t, 9, a.succeed(SendDone).ID)
		c := b.succeed(Received)
		require.EqualValues(t, 7, c.ID)
		require.Equal(t, b.qp.Number(), c.QP)
		require.Equal(t, sent, b.region.Bytes()[:c.Len])
		_, has := c.Immediate()
		require.False(t, has)
	}
}

func TestRDMAImmediateValues(t *testing.T) {
	a, b := newPair(t, QPConfig{})
	for op, kind := range map[Opcode]CompletionKind{SendImmediate: Received, WriteImmediate: ReceivedWrite} {
		sent := a.fill(byte(op))[:64]
		b.receive(RecvRequest{Local: b.region.Buffer(0, 64)})
		require.NoError(t, a.do(SendRequest{Op: op, Local: a.region.Buffer(0, 64), Remote: b.remote(0), Immediate: 0x01020304}))
		value, has := b.succeed(kind).Immediate()
		require.True(t, has)
		require.EqualValues(t, 0x01020304, value)
		require.Equal(t, sent, b.region.Bytes()[:64])
	}
}

func TestRDMAInlineIsCopiedDuringThePost(t *testing.T) {
	a, b := newPair(t, QPConfig{Inline: 64})
	require.GreaterOrEqual(t, a.qp.Config().Inline, 64)
	sent := bytes.Clone(a.fill(1)[:64])
	a.post(SendRequest{Op: Send, Local: a.region.Buffer(0, 64), Flags: Inline | Signal}) // no receive yet, so it is sent again
	a.fill(2)
	b.receive(RecvRequest{Local: b.region.Buffer(0, 64)})
	b.succeed(Received)
	require.Equal(t, sent, b.region.Bytes()[:64])
}

func TestRDMAFlagsThatDoNotApplyAreIgnored(t *testing.T) {
	a, b := newPair(t, QPConfig{})
	require.NoError(t, a.do(SendRequest{Op: Write, Local: a.region.Buffer(0, 8), Remote: b.remote(0), Flags: Solicit}))
	want := b.fill(1)[:4096]
	require.NoError(t, a.do(SendRequest{Op: Read, Local: a.region.Buffer(0, 4096), Remote: b.remote(0), Flags: Solicit | Inline}))
	require.Equal(t, want, a.region.Bytes()[:4096])
}

func TestRDMAAtomics(t *testing.T) {
	a, b := newPair(t, QPConfig{})
	word, old := b.region.Bytes()[8:16], a.region.Bytes()[:8]
	binary.NativeEndian.PutUint64(word, 40)
	for _, step := range []struct {
		op                     Opcode
		operand, swap, was, is uint64
	}{{FetchAdd, 2, 0, 40, 42}, {CompareSwap, 41, 1, 42, 42}, {CompareSwap, 42, 1 << 40, 42, 1 << 40}} {
		require.NoError(t, a.do(SendRequest{Op: step.op, Local: a.region.Buffer(0, 8), Remote: b.remote(8), Operand: step.operand, Swap: step.swap}))
		require.Equal(t, step.was, binary.NativeEndian.Uint64(old))
		require.Equal(t, step.is, binary.NativeEndian.Uint64(word))
	}
	_, err := a.qp.PostSend([]SendRequest{{Op: FetchAdd, Local: a.region.Buffer(0, 8), Remote: b.remote(9), Operand: 1}})
	if err == nil { // devices differ in which side notices
		err = a.next().Err()
	}
	require.Error(t, err, "a misaligned word")
	require.EqualValues(t, 1<<40, binary.NativeEndian.Uint64(word))
}

// Chains longer than C converts at once, with gathered requests across its boundaries.
func TestRDMARandomChainsMatchAModel(t *testing.T) {
	a, b := newPair(t, QPConfig{SendDepth: 256, SendBuffers: 4})
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 8 {
		source, want := a.fill(byte(round))[:1<<16], bytes.Clone(b.region.Bytes()[:1<<16])
		var chain []SendRequest
		for range 1 + random.IntN(200) {
			at := random.IntN(len(want) - 4*300)
			for parts := 1 + random.IntN(4); parts > 0; parts-- {
				from, size := random.IntN(len(source)-300), random.IntN(4)*100
				request := SendRequest{Op: Write, Local: a.region.Buffer(from, size), Remote: b.remote(at)}
				if parts > 1 {
					request.Flags = More
				}
				chain = append(chain, request)
				at += copy(want[at:], source[from:from+size])
			}
		}
		a.post(append(chain, SendRequest{Op: Read, Local: a.region.Buffer(1<<16, 1<<16), Remote: b.remote(0), Flags: Signal})...)
		a.succeed(ReadDone)
		require.True(t, bytes.Equal(want, a.region.Bytes()[1<<16:]), "round %d", round)
	}
}

func TestRDMAAReadTakesAsManyBuffersAsTheDeviceSays(t *testing.T) {
	count := newNode(t, QPConfig{}).device.Info().MaxReadBuffers
	require.Positive(t, count)
	a, b := newPair(t, QPConfig{SendBuffers: count})
	want, parts := b.fill(1)[:count], make([]SendRequest, count)
	for i := range parts {
		parts[i] = SendRequest{Op: Read, Local: a.region.Buffer(i, 1), Remote: b.remote(0), Flags: Signal | More}
	}
	parts[count-1].Flags = Signal
	a.post(parts...)
	a.succeed(ReadDone)
	require.Equal(t, want, a.region.Bytes()[:count])
}

func TestRDMAScatteredReceive(t *testing.T) {
	a, b := newPair(t, QPConfig{RecvBuffers: 2})
	sent := a.fill(1)
	b.receive(RecvRequest{ID: 1, Local: b.region.Buffer(500, 10), More: true}, RecvRequest{Local: b.region.Buffer(0, 90)})
	require.NoError(t, a.do(SendRequest{Op: Send, Local: a.region.Buffer(0, 100)}))
	require.EqualValues(t, 1, b.succeed(Received).ID)
	require.Equal(t, sent[:10], b.region.Bytes()[500:510])
	require.Equal(t, sent[10:100], b.region.Bytes()[:90])
}

func TestRDMAPostTakesWhatFits(t *testing.T) {
	a, _ := newPair(t, QPConfig{SendDepth: 100, RecvDepth: 100})
	sends := make([]SendRequest, 1000)
	for i := range sends {
		sends[i].Op = Send // the peer has no receive, so none finishes
	}
	n, err := a.qp.PostSend(sends)
	require.Equal(t, ErrQueueFull, err)
	require.GreaterOrEqual(t, n, a.qp.Config().SendDepth)
	n, err = a.qp.PostRecv(make([]RecvRequest, 1000))
	require.Equal(t, ErrQueueFull, err)
	require.GreaterOrEqual(t, n, a.qp.Config().RecvDepth)
	n, err = a.qp.PostSend(sends)
	require.Equal(t, ErrQueueFull, err)
	require.Zero(t, n)
}

func TestRDMAAnUnconnectedQueuePairIsNotFull(t *testing.T) {
	n, err := newNode(t, QPConfig{}).qp.PostSend([]SendRequest{{Op: Send}})
	require.ErrorIs(t, err, syscall.EINVAL)
	require.ErrorContains(t, err, "is not connected")
	require.Zero(t, n)
}

func TestRDMAPostStopsAtAMalformedRequest(t *testing.T) {
	a, b := newPair(t, QPConfig{})
	good := SendRequest{Op: Write, Local: a.region.Buffer(0, 8), Remote: b.remote(0), Flags: Signal}
	for _, bad := range []SendRequest{{Op: 8}, {Op: 200}, {Op: Send, Flags: More}} {
		n, err := a.qp.PostSend([]SendRequest{good, bad})
		require.ErrorIs(t, err, syscall.EINVAL)
		require.Equal(t, 1, n)
		a.succeed(WriteDone)
	}
	n, err := a.qp.PostSend([]SendRequest{{Op: Send, Local: a.region.Buffer(-1, 8), Flags: Inline}})
	require.Error(t, err)
	require.Zero(t, n)
	_, err = a.qp.PostRecv([]RecvRequest{{More: true}})
	require.ErrorIs(t, err, syscall.EINVAL)
	n, err = a.qp.PostSend(nil)
	require.NoError(t, err)
	require.Zero(t, n)
}

func TestRDMAKeysGrantExactlyTheirRights(t *testing.T) {
	for name, test := range map[string]struct {
		access mr.Access
		op     Opcode
		offset uint64
		closed bool
	}{
		"write without the right":  {access: mr.RemoteRead, op: Write},
		"read without the right":   {access: mr.RemoteWrite, op: Read},
		"atomic without the right": {access: mr.RemoteRead | mr.RemoteWrite, op: FetchAdd},
		"one byte past the end":    {access: everything, op: Write, offset: 57},
		"after Close":              {access: everything, op: Write, closed: true},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := newPair(t, QPConfig{})
			a.fill(1)
			memory := make([]byte, 128)
			region := rdmatest.Own(b.pd.Register(memory[:64], test.access))(t)
			if test.closed {
				require.NoError(t, region.Close())
			}
			remote := region.Remote()
			remote.Addr += test.offset
			require.ErrorIs(t, a.do(SendRequest{Op: test.op, Local: a.region.Buffer(0, 8), Remote: remote, Operand: 1}), mr.ErrAccess)
			require.Equal(t, make([]byte, 128), memory)
			state, err := a.qp.State()
			require.NoError(t, err)
			require.Equal(t, Failed, state)
		})
	}
}

func TestRDMAChainCostsOneCallAndNoAllocation(t *testing.T) {
	a, b := newPair(t, QPConfig{SendDepth: 128})
	chain := make([]SendRequest, 100)
	for i := range chain {
		chain[i] = SendRequest{Op: Write, Local: a.region.Buffer(i, 1), Remote: b.remote(i)}
	}
	chain[len(chain)-1].Flags = Signal
	var postCalls int64
	var failure error
	allocations := testing.AllocsPerRun(10, func() {
		before := runtime.NumCgoCall()
		_, err := a.qp.PostSend(chain)
		postCalls = max(postCalls, runtime.NumCgoCall()-before)
		var out [4]Completion
		for n := 0; n == 0 && err == nil; {
			n, err = a.cq.Poll(out[:])
		}
		if err != nil || out[0].Err() != nil {
			failure = syscall.EIO
		}
	})
	require.NoError(t, failure)
	require.EqualValues(t, 1, postCalls)
	require.Zero(t, allocations)
}

func TestRDMADatagrams(t *testing.T) {
	config := QPConfig{Datagram: true, QKey: 0x1234}
	a, b := newNode(t, config), newNode(t, config)
	to := rdmatest.Own(a.pd.NewDestination(a.at.Port.Number, b.peer(), config.QKey, Path{Source: a.at.GID}))(t)
	sent := a.fill(1)[:200]
	b.receive(RecvRequest{Local: b.region.Buffer(0, DatagramHeader+200)})
	message := []SendRequest{{Op: Send, Local: a.region.Buffer(0, 200), Flags: Signal}}
	_, err := a.qp.PostSendTo(to, message)
	require.NoError(t, err)
	a.succeed(SendDone)
	c := b.succeed(Received)
	require.Equal(t, a.qp.Number(), c.SourceQP)
	require.Equal(t, sent, b.region.Bytes()[DatagramHeader:c.Len])

	_, err = a.qp.PostSend(message)
	require.ErrorIs(t, err, syscall.EINVAL)
	_, err = a.qp.PostSendTo(to, []SendRequest{{Op: Write}})
	require.ErrorIs(t, err, syscall.EINVAL)
}

func TestRDMASharedReceiveQueue(t *testing.T) {
	b := newNode(t, QPConfig{})
	srq := rdmatest.Own(b.pd.NewSRQ(8, 1))(t)
	for i := range 3 {
		_, err := srq.PostRecv([]RecvRequest{{ID: uint64(i), Local: b.region.Buffer(i*8, 8)}})
		require.NoError(t, err)
	}
	require.NoError(t, srq.NotifyBelow(2))
	for i := range 2 {
		a := newNode(t, QPConfig{})
		b.qp = b.newQP(QPConfig{SRQ: srq})
		join(a, b)
		sent := a.fill(byte(i))[:8]
		require.NoError(t, a.do(SendRequest{Op: Send, Local: a.region.Buffer(0, 8)}))
		c := b.succeed(Received)
		require.EqualValues(t, i, c.ID)
		require.Equal(t, b.qp.Number(), c.QP)
		require.Equal(t, sent, b.region.Bytes()[i*8:][:8])
	}
	require.Same(t, srq, b.event(SRQLow).SRQ)
	_, err := b.qp.PostRecv([]RecvRequest{{}})
	require.ErrorIs(t, err, syscall.EINVAL)
}
