package verbs

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/rdmatest"
	"github.com/weft/weft/mr"
)

func (n *node) event(kind EventType) Event {
	n.t.Helper()
	for ctx := rdmatest.Patience(n.t); ; {
		event, err := n.device.NextEvent(ctx)
		require.NoError(n.t, err)
		if event.Type == kind {
			return event
		}
	}
}

func TestRDMAWaitObeysItsContextAndLosesNothing(t *testing.T) {
	a, b := newPair(t, QPConfig{})
	b.receive(RecvRequest{ID: 3})
	_, err := b.cq.Wait(briefly(t), make([]Completion, 1))
	require.ErrorIs(t, err, context.DeadlineExceeded)
	_, err = b.device.NextEvent(briefly(t))
	require.ErrorIs(t, err, context.DeadlineExceeded)

	time.AfterFunc(20*time.Millisecond, func() { _, _ = a.qp.PostSend([]SendRequest{{Op: Send}}) })
	require.EqualValues(t, 3, b.succeed(Received).ID)
}

func TestRDMAFailFlushesEveryRequest(t *testing.T) {
	a, _ := newPair(t, QPConfig{})
	a.receive(RecvRequest{ID: 1}, RecvRequest{ID: 2})
	require.NoError(t, a.qp.Fail())
	for id := range 2 {
		c := a.next()
		require.ErrorIs(t, c.Err(), Flushed)
		require.EqualValues(t, id+1, c.ID)
	}
}

func TestRDMAASilentPeerFailsTheRequest(t *testing.T) {
	a, b := newNode(t, QPConfig{}), newNode(t, QPConfig{})
	require.NoError(t, a.qp.Connect(b.peer(), Path{Source: a.at.GID, Timeout: time.Millisecond}))
	require.ErrorIs(t, a.do(SendRequest{Op: Send}), RetriesExceeded)
}

func TestRDMACloseInAnyOrderUnderLoad(t *testing.T) {
	rdmatest.CheckKernelLeaks(t)
	random := rand.New(rand.NewPCG(3, 4))
	addr := rdmatest.Addr(t)
	for range 10 {
		a, b := newNodeAt(t, addr, QPConfig{}), newNodeAt(t, addr, QPConfig{})
		join(a, b)
		window := rdmatest.Own(a.region.NewWindow(WindowType2))(t)
		write := []SendRequest{{Op: Write, Local: a.region.Buffer(0, 64), Remote: b.remote(0), Flags: Signal}}
		var busy sync.WaitGroup
		for _, call := range []func() error{
			func() error { _, err := a.qp.PostSend(write); return err },
			func() error { _, err := a.cq.Wait(t.Context(), make([]Completion, 8)); return err },
			func() error { _, err := a.cq.Wait(t.Context(), make([]Completion, 8)); return err },
			func() error { _, err := a.device.NextEvent(t.Context()); return err },
			func() error {
				region, err := a.pd.Register(make([]byte, 64), mr.Local)
				if err != nil {
					return err
				}
				return region.Close()
			},
		} {
			busy.Go(func() {
				for !errors.Is(call(), net.ErrClosed) {
					time.Sleep(100 * time.Microsecond)
				}
			})
		}
		objects := []io.Closer{a.device, a.pd, a.cq, a.qp, a.region, window}
		for _, i := range random.Perm(2 * len(objects)) {
			busy.Go(func() { assert.NoError(t, objects[i/2].Close()) })
		}
		busy.Wait()
	}
}

func TestRDMABadConfigurations(t *testing.T) {
	a, b := newNode(t, QPConfig{}), newNode(t, QPConfig{})
	for _, config := range []QPConfig{
		{}, {SendCQ: b.cq}, {SendCQ: a.cq, Port: 99}, {SendCQ: a.cq, SendDepth: -1}, {SendCQ: a.cq, RecvDepth: 1 << 30},
		{SendCQ: a.cq, SendBuffers: 33}, {SendCQ: a.cq, Inline: 1 << 15},
	} {
		_, err := a.pd.NewQP(config)
		require.ErrorIs(t, err, syscall.EINVAL, "%+v", config)
	}
	_, err := a.device.NewCQ(0)
	require.ErrorIs(t, err, syscall.EINVAL)
	_, err = a.cq.Wait(t.Context(), nil)
	require.ErrorIs(t, err, syscall.EINVAL)
	for _, peer := range []Peer{{QP: 1 << 24}, {MTU: 1500}, {Reads: -1}} {
		require.ErrorIs(t, a.qp.Connect(peer, Path{Source: a.at.GID}), syscall.EINVAL)
	}
	join(a, b)
	require.ErrorContains(t, a.qp.Connect(b.peer(), Path{Source: a.at.GID}), "must be unconnected")
	_, err = Open("no such card")
	require.ErrorIs(t, err, syscall.ENODEV)
	require.ErrorContains(t, err, a.at.Device.Name)
}

func TestRDMAProbeReleasesInReverseWhicheverStepFails(t *testing.T) {
	rdmatest.CheckKernelLeaks(t)
	at, err := Locate(rdmatest.Addr(t))
	require.NoError(t, err)
	info, err := Probe(at.Device.Name)
	require.NoError(t, err)
	require.Equal(t, at.Device.GUID, info.GUID)
	require.True(t, at.Port.Active)
	require.Positive(t, at.Port.Speed)
	require.GreaterOrEqual(t, at.Port.MTU, 256)

	for failing := range len(new(probe).steps("")) {
		var released, want []int
		steps := new(probe).steps(at.Device.Name)
		for i, acquire := range steps[:failing] {
			want = append([]int{i}, want...)
			steps[i] = func() (io.Closer, error) {
				object, err := acquire()
				return closer(func() error { released = append(released, i); return object.Close() }), err
			}
		}
		steps[failing] = func() (io.Closer, error) { return nil, syscall.EIO }
		require.ErrorIs(t, acquireAndRelease(steps), syscall.EIO)
		require.Equal(t, want, released)
	}
}

type closer func() error

func (c closer) Close() error { return c() }

func TestRDMAEventsFollowThePort(t *testing.T) {
	scratch := rdmatest.NewScratch(t, "fd00:20::1/64")
	n := newNodeAt(t, netip.MustParseAddr("fd00:20::1"), QPConfig{})
	added := netip.MustParseAddr("198.18.20.1")
	rdmatest.Run(t, "ip address add %v/24 dev %s", added, scratch.Interface)
	require.Equal(t, 1, n.event(GIDChanged).Port)
	require.Eventually(t, func() bool {
		ports, err := n.device.Ports()
		if err != nil {
			return false
		}
		gid, _ := ports[0].ChooseGID(added)
		return gid.GID.Addr() == added && gid.Interface == scratch.Interface
	}, time.Minute, 10*time.Millisecond)
	rdmatest.Run(t, "ip link set %s down", scratch.Interface)
	require.Equal(t, 1, n.event(PortDown).Port)
}

func TestRDMARemovalUnderTrafficGivesErrors(t *testing.T) {
	rdmatest.CheckKernelLeaks(t)
	scratch := rdmatest.NewScratch(t, "fd00:21::1/64")
	addr := netip.MustParseAddr("fd00:21::1")
	a, b := newNodeAt(t, addr, QPConfig{}), newNodeAt(t, addr, QPConfig{})
	join(a, b)
	write := SendRequest{Op: Write, Local: a.region.Buffer(0, 4096), Remote: b.remote(0), Flags: Signal}
	require.NoError(t, a.do(write))
	removed := scratch.Unplug()
	var err error
	out := make([]Completion, 1)
	for ctx := rdmatest.Patience(t); err == nil; {
		require.NoError(t, ctx.Err())
		if _, err = a.qp.PostSend([]SendRequest{write}); err == nil {
			_, err = a.cq.Wait(ctx, out)
			err = errors.Join(err, out[0].Err())
		}
	}
	require.NotErrorIs(t, err, context.DeadlineExceeded)
	t.Log(err)
	for _, n := range []*node{a, b} {
		require.NoError(t, errors.Join(n.device.Close(), n.pd.Close(), n.cq.Close(), n.region.Close(), n.qp.Close()))
	}
	require.NoError(t, <-removed)
}

func TestRDMAAQueuePairClosesBeforeItsBoundWindow(t *testing.T) {
	_, a := newPair(t, QPConfig{})
	window := rdmatest.Own(a.region.NewWindow(WindowType2))(t)
	_, err := window.Bind(a.newQP(QPConfig{}), 0, 0, 8, everything)
	require.ErrorContains(t, err, "not connected")
	_, err = window.Bind(a.qp, 1, 0, 8, everything)
	require.NoError(t, err)
	a.succeed(BindDone)
	require.NoError(t, a.qp.Close())
}
