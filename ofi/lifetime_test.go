package ofi

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/mr"
)

func (n *node) objects() []io.Closer {
	if n.eq != nil {
		return []io.Closer{n.Endpoint, n.eq, n.cq, n.domain, n.fabric}
	}
	return []io.Closer{n.Endpoint, n.av, n.cq, n.domain, n.fabric}
}

func TestCloseInAnyOrderUnderTraffic(t *testing.T) { eachReliable(t, CapMsg, testCloseInAnyOrder) }

func testCloseInAnyOrder(t *testing.T, q Query) {
	random := rand.New(rand.NewPCG(3, 4))
	for round := range 4 {
		q.Threading = Threading(round % 2)
		a, b := newPair(t, q)
		a.greet()
		var busy sync.WaitGroup
		for _, n := range []*node{a, b} {
			work := func(step func() error) {
				busy.Go(func() {
					for !errors.Is(step(), ErrClosed) {
						runtime.Gosched()
					}
				})
			}
			out := make([]Completion, 8)
			work(func() error { _, err := n.cq.Wait(context.Background(), out); return err })
			if n.eq != nil {
				work(func() error { _, err := n.eq.Wait(context.Background()); return err })
			}
			work(func() error { return n.Recv(Bytes(nil), 1) })
			work(func() error { return n.Send(Bytes(nil), n.peer, 2) })
		}
		time.Sleep(2 * time.Millisecond)
		objects := append(a.objects(), b.objects()...)
		random.Shuffle(len(objects), func(i, j int) { objects[i], objects[j] = objects[j], objects[i] })
		for _, object := range objects {
			busy.Go(func() { assert.NoError(t, object.Close()) })
			require.NoError(t, object.Close())
		}
		busy.Wait()
	}
}

func TestUseAfterClose(t *testing.T) {
	a, _ := newPair(t, Query{Provider: "shm", Caps: CapMsg | CapAtomic})
	m, _ := newPair(t, tcpQuery(t, MSG, CapMsg))
	counter, listener := kept(a.domain.OpenCounter())(t), kept(m.fabric.Listen(nil, m.eq))(t)
	name := a.name()
	for _, object := range append(append(a.objects(), m.objects()...), counter, listener) {
		require.NoError(t, object.Close())
	}
	second := func(_ any, err error) error { return err }
	third := func(_, _ any, err error) error { return err }
	out, ctx := make([]Completion, 1), t.Context()
	for i, err := range []error{
		second(a.fabric.OpenDomain(DomainConfig{})), second(a.fabric.OpenEQ(EQConfig{})), second(m.fabric.Listen(nil, m.eq)),
		second(a.domain.OpenAV(0)), second(a.domain.OpenCQ(CQConfig{})), second(a.domain.OpenCounter()),
		second(a.domain.OpenEndpoint(EndpointConfig{CQ: a.cq, AV: a.av})), second(a.domain.Register(name, mr.Local)),
		second(a.av.Insert(name)), a.av.Remove(0), second(listener.Name()),
		second(a.cq.Poll(out)), second(a.cq.Wait(ctx, out)), second(a.cq.TryWait()),
		third(m.eq.Poll()), second(m.eq.Wait(ctx)), second(m.eq.TryWait()),
		third(counter.Read()), counter.Add(1), counter.Wait(ctx, 1),
		a.Inject(nil, a.peer), a.Recv(Buffer{}, 0), a.Cancel(0), second(a.Name()), second(a.Register(name, mr.Local)),
		second(a.AtomicLimit(OpAtomic, AtomicSum, Uint64)), m.Connect(loopback, nil), m.Accept(nil), m.Shutdown(),
	} {
		require.ErrorIs(t, err, ErrClosed, "call %d", i)
	}
	_, ok := m.cq.Descriptor()
	require.False(t, ok)
}

func TestChildrenOutliveTheirParents(t *testing.T) {
	a, b := newPair(t, tcpQuery(t, RDM, CapMsg))
	for _, parent := range []io.Closer{a.fabric, a.domain, a.av, b.fabric, b.domain} {
		require.NoError(t, parent.Close())
	}
	a.greet()
}

func TestCloseReleasesBuffersAndCompletesOperations(t *testing.T) {
	eachReliable(t, CapMsg, func(t *testing.T, q Query) {
		a, _ := newPair(t, q)
		region := a.expose(make([]byte, 8), mr.Local)
		plain := new([4096]byte)
		watched := weak.Make(plain)
		require.NoError(t, a.Recv(Bytes(plain[:]), 1))
		require.NoError(t, a.Recv(region.Buffer(0, 8), 2))
		runtime.GC()
		require.NotNil(t, watched.Value(), "the receive holds its buffer")
		require.ErrorIs(t, region.Close(), syscall.EBUSY)

		require.NoError(t, a.Close())
		require.NoError(t, region.Close())
		runtime.GC()
		require.Nil(t, watched.Value())

		first, second := a.next(), a.next()
		require.ElementsMatch(t, []uint64{1, 2}, []uint64{first.ID, second.ID})
		require.ErrorIs(t, first.Err, ErrCanceled)
		require.ErrorIs(t, second.Err, ErrCanceled)
		a.reap()
		require.Empty(t, a.done)
	})
}

func TestCloseReleasesTheNativeContext(t *testing.T) {
	host := newHost(t, find(t, Query{Provider: "shm"}))
	e, err := host.domain.OpenEndpoint(EndpointConfig{CQ: host.cq, AV: host.av})
	require.NoError(t, err)
	require.Same(t, e, e.native.Owner())
	require.Same(t, host.cq, host.cq.native.Owner())
	watched := weak.Make(e)
	runtime.GC()
	require.NoError(t, watched.Value().Close())
	runtime.GC()
	require.Nil(t, watched.Value())
}

func TestManyConnectionsLeaveNothing(t *testing.T) {
	descriptors := func() int {
		entries, err := os.ReadDir("/proc/self/fd")
		require.NoError(t, err)
		return len(entries)
	}
	cycle := func(t *testing.T) {
		a, _ := newPair(t, tcpQuery(t, MSG, CapMsg))
		a.greet()
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Microsecond)
		defer cancel()
		_, err := a.cq.Wait(ctx, make([]Completion, 1))
		require.ErrorIs(t, err, context.DeadlineExceeded)
	}
	needLibrary(t)
	t.Run("first", cycle)
	before := descriptors()
	for range 50 {
		t.Run("cycle", cycle)
	}
	require.Equal(t, before, descriptors())
}

func TestBadConfigurationsAreRefused(t *testing.T) {
	a, b := newPair(t, Query{Provider: "shm"})
	second := func(_ any, err error) error { return err }
	for i, err := range []error{
		second(OpenFabric(nil)), second(OpenFabric(&Info{Provider: "shm"})),
		second(a.fabric.OpenDomain(DomainConfig{Info: find(t, tcpQuery(t, RDM, CapMsg))})),
		second(a.fabric.OpenEQ(EQConfig{Size: -1})), second(a.fabric.Listen(nil, nil)),
		second(a.domain.OpenCQ(CQConfig{Size: -1})), second(a.domain.OpenAV(-1)),
		second(a.domain.OpenEndpoint(EndpointConfig{})), second(a.domain.OpenEndpoint(EndpointConfig{CQ: a.cq})),
		second(a.domain.OpenEndpoint(EndpointConfig{CQ: b.cq, AV: a.av})),
		second(a.domain.OpenEndpoint(EndpointConfig{CQ: a.cq, AV: a.av, Source: loopback})),
		second(a.domain.OpenEndpoint(EndpointConfig{CQ: a.cq, AV: a.av, Counters: map[*Counter]Caps{nil: CapSend}})),
		second(a.domain.Register(nil, mr.Local)), second(a.domain.Register(make([]byte, 1), 0x80)),
		second(a.cq.Wait(t.Context(), nil)), a.Connect(loopback, nil), a.Accept(nil),
	} {
		require.ErrorIs(t, err, syscall.EINVAL, "call %d", i)
	}
	_, err := a.Registrar().RegisterMemory(mr.Memory{GPU: &mr.GPUMemory{Addr: 4096, Len: 1, DMABuf: -1}}, mr.Local)
	require.ErrorIs(t, err, errors.ErrUnsupported)
}
