package verbs

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/rdmatest"
	"github.com/weft/weft/mr"
)

var seeds = flag.Int("seeds", 4, "how many random sequences of calls to make")

// A muddle is a program that opens, connects, uses and closes objects with no regard for their state.
type muddle struct {
	*rand.Rand
	t       *testing.T
	at      Location
	device  *Device
	pds     []*PD
	cqs     []*CQ
	srqs    []*SRQ
	qps     []*QP
	regions []*Region
	windows []*Window
	tos     []*Destination
	objects []io.Closer

	granted []Remote        // by windows
	open    map[uint64]bool // requests that were taken and have not completed
	lastID  uint64
	guards  [][]byte
}

// TestRDMARandomCalls allows any call to fail, but none to crash or hang. No request may
// complete twice or write outside a region, and in the end every handle must be free.
func TestRDMARandomCalls(t *testing.T) {
	rdmatest.CheckKernelLeaks(t)
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			rdmatest.CheckLeaks(t)
			at, err := Locate(rdmatest.Addr(t))
			require.NoError(t, err)
			m := &muddle{Rand: rand.New(rand.NewPCG(seed, 16)), t: t, at: at, open: map[uint64]bool{}}
			m.device = rdmatest.Own(Open(at.Device.Name))(t)
			m.objects = []io.Closer{m.device}
			defer m.closeAll()
			m.pds, m.cqs = []*PD{rdmatest.Own(m.device.NewPD())(t)}, []*CQ{rdmatest.Own(m.device.NewCQ(4096))(t)}
			m.objects = append(m.objects, m.pds[0], m.cqs[0])
			m.regions = []*Region{rdmatest.Own(m.pds[0].Register(m.memory(), everything, Windows))(t)}
			m.objects = append(m.objects, m.regions[0])
			m.pair()
			for range 500 {
				m.step()
			}
		})
	}
}

func pick[T any](m *muddle, from ...T) T { return from[m.IntN(len(from))] }

// rarely returns usual, or now and then one of the others.
func rarely[T any](m *muddle, usual T, others ...T) T {
	if len(others) > 0 && m.IntN(16) == 0 {
		return pick(m, others...)
	}
	return usual
}

// recent returns one of the newest objects, or nil if there is none.
func recent[T any](m *muddle, from []*T) *T {
	if len(from) == 0 {
		return nil
	}
	return pick(m, from[max(0, len(from)-3):]...)
}

// call logs first, so that -v shows what a crash or hang happened in.
func (m *muddle) call(name string, call func() error) {
	m.t.Log(name)
	if err := call(); err != nil {
		m.t.Log(err)
		var named *OpError
		require.True(m.t, err == ErrQueueFull || errors.As(err, &named), "%s: %v", name, err)
	}
}

// create adds an object to list, if it opens.
func create[T io.Closer](m *muddle, list *[]T, open func() (T, error)) {
	m.call(fmt.Sprintf("open %T", *new(T)), func() error {
		object, err := open()
		if err == nil {
			*list, m.objects = append(*list, object), append(m.objects, object)
		}
		return err
	})
}

func (m *muddle) closeAll() {
	m.Shuffle(len(m.objects), func(i, j int) { m.objects[i], m.objects[j] = m.objects[j], m.objects[i] })
	for _, object := range m.objects {
		m.t.Logf("close %T", object)
		require.NoError(m.t, object.Close())
	}
	for _, guard := range m.guards {
		require.Equal(m.t, make([]byte, len(guard)), guard, "bytes beside a region")
	}
}

const regionSize = 1 << 14

func (m *muddle) memory() []byte {
	const guard = 64
	all := make([]byte, regionSize+2*guard)
	m.guards = append(m.guards, all[:guard], all[guard+regionSize:])
	return append(all[guard:guard], slices.Repeat([]byte{1}, regionSize)...)
}

func (m *muddle) pd() *PD         { return rarely(m, m.pds[0], m.pds...) }
func (m *muddle) region() *Region { return rarely(m, m.regions[0], m.regions...) }

// pair opens two queue pairs, and mostly connects them.
func (m *muddle) pair() {
	config := QPConfig{
		Datagram: m.IntN(5) == 0, SendCQ: rarely(m, m.cqs[0], m.cqs...), RecvCQ: rarely(m, nil, m.cqs...), Port: m.at.Port.Number,
		SendDepth: pick(m, 0, 1, 8), RecvDepth: pick(m, 0, 1, 8), SendBuffers: pick(m, 1, 3), RecvBuffers: pick(m, 1, 3), Inline: pick(m, 0, 64),
	}
	if m.IntN(4) == 0 {
		config.SRQ = recent(m, m.srqs)
	}
	before := len(m.qps)
	for range 2 {
		create(m, &m.qps, func() (*QP, error) { return m.pd().NewQP(config) })
	}
	if made := m.qps[before:]; len(made) == 2 && m.IntN(8) > 0 {
		m.connect(made[0], made[1])
		m.connect(made[1], made[0])
	}
}

func (m *muddle) connect(qp, to *QP) {
	peer, _ := to.Peer(m.at.GID) // that of a closed queue pair will do
	if qp.config.Datagram {
		create(m, &m.tos, func() (*Destination, error) {
			return m.pd().NewDestination(m.at.Port.Number, peer, 0, Path{Source: m.at.GID})
		})
	} else {
		m.call("connect", func() error { return qp.Connect(peer, Path{Source: m.at.GID}) })
	}
}

func (m *muddle) buffer(length int) Buffer {
	return m.region().Buffer(rarely(m, 8*m.IntN(64), -1, regionSize-4, regionSize), rarely(m, length, 0, 1, -1, regionSize))
}

func (m *muddle) remote() Remote {
	remote := rarely(m, m.region().Remote(), append(m.granted, Remote{})...)
	remote.Addr += rarely(m, 8*m.Uint64N(64), 3, regionSize-4, 1<<40)
	return remote
}

// post hands post the IDs of n elements, and notes those that it takes.
func (m *muddle) post(name string, n int, post func(firstID uint64) (int, error)) {
	m.call(name, func() error {
		taken, err := post(m.lastID + 1)
		require.True(m.t, taken >= 0 && taken <= n && (err != nil || taken == n), "%d of %d: %v", taken, n, err)
		for i := range taken {
			m.open[m.lastID+1+uint64(i)] = true
		}
		m.lastID += uint64(n)
		return err
	})
}

func (m *muddle) send(qp *QP) {
	requests := make([]SendRequest, m.IntN(4))
	m.post("send", len(requests), func(id uint64) (int, error) {
		for i := range requests {
			op := rarely(m, pick(m, Write, WriteImmediate, Send, SendImmediate, Read, CompareSwap, FetchAdd), Invalidate, SendInvalidate, 8, 200)
			length := pick(m, 8, 60, 5000)
			if op == CompareSwap || op == FetchAdd {
				length = 8
			}
			flags := pick(m, 0, Signal, Signal) | rarely(m, 0, Fence, Solicit, Inline, More, Inline|More, 0x7ff0)
			requests[i] = SendRequest{ID: id + uint64(i), Op: op, Local: m.buffer(length), Remote: m.remote(), Operand: 1, Flags: flags}
		}
		m.t.Logf("%+v", requests)
		if rarely(m, qp.config.Datagram, true, false) {
			return qp.PostSendTo(recent(m, m.tos), requests)
		}
		return qp.PostSend(requests)
	})
}

func (m *muddle) receive(qp *QP) {
	requests := make([]RecvRequest, m.IntN(4))
	m.post("receive", len(requests), func(id uint64) (int, error) {
		for i := range requests {
			requests[i] = RecvRequest{ID: id + uint64(i), Local: m.buffer(8000), More: rarely(m, false, true)}
		}
		if srq := rarely(m, qp.config.SRQ, nil); srq != nil {
			return srq.PostRecv(requests)
		}
		return qp.PostRecv(requests)
	})
}

func (m *muddle) bind(qp *QP, window *Window) {
	m.post("bind", 1, func(id uint64) (int, error) {
		remote, err := window.Bind(qp, id, rarely(m, 0, -1, regionSize), rarely(m, regionSize, 0, 8), rarely(m, everything, mr.Local, 0x80))
		if err != nil {
			return 0, err
		}
		m.granted = append(m.granted, remote)
		return 1, nil
	})
}

func (m *muddle) poll(cq *CQ) {
	out := make([]Completion, m.IntN(8))
	m.call("poll", func() error {
		n, err := cq.Poll(out)
		for _, c := range out[:n] {
			m.t.Log(c.ID, c.Status)
			require.True(m.t, m.open[c.ID], "%+v is not outstanding", c)
			delete(m.open, c.ID)
		}
		return err
	})
}

func (m *muddle) step() {
	qp := recent(m, m.qps)
	switch chance := m.IntN(100); {
	case qp == nil || chance < 6:
		m.pair()
	case chance < 30:
		m.send(qp)
	case chance < 50:
		m.receive(qp)
	case chance < 75:
		m.poll(rarely(m, m.cqs[0], m.cqs...))
	case chance < 80 && len(m.windows) > 0:
		m.bind(qp, recent(m, m.windows))
	case chance < 82:
		create(m, &m.windows, func() (*Window, error) { return m.region().NewWindow(pick(m, WindowType1, WindowType2, 0)) })
	case chance < 84:
		create(m, &m.regions, func() (*Region, error) {
			return m.pd().Register(m.memory()[:regionSize], pick(m, everything, mr.RemoteRead, mr.Local), pick(m, 0, Windows, ReadOnly, OnDemand))
		})
	case chance < 85:
		create(m, &m.pds, m.device.NewPD)
	case chance < 86:
		create(m, &m.cqs, func() (*CQ, error) { return m.device.NewCQ(pick(m, 0, 1, 64)) })
	case chance < 88:
		create(m, &m.srqs, func() (*SRQ, error) { return m.pd().NewSRQ(pick(m, 0, 1, 16), pick(m, 1, 3)) })
	case chance < 90:
		m.connect(qp, recent(m, m.qps))
	case chance < 91:
		m.call("fail", qp.Fail)
	case chance < 93:
		m.call("state", func() error { _, err := qp.State(); return err })
	case chance < 95:
		m.call("arm", pick(m, m.cqs...).Arm)
	default:
		// The first few are what everything else needs.
		object := m.objects[rarely(m, min(4+m.IntN(len(m.objects)), len(m.objects)-1), m.IntN(len(m.objects)))]
		m.t.Logf("close %T", object)
		require.NoError(m.t, object.Close())
	}
}
