package session

import (
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/endpoint/internal/bell"
	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/internal/registry"
	"github.com/weft/weft/mr"
)

// A pipe is one end of a link in memory. It is as awkward as the seam allows: it holds few
// frames, reads a tail as late as it can, and scribbles on a frame once that is released.
type pipe struct {
	mu      *sync.Mutex // shared by both ends
	limits  driver.Limits
	peer    *pipe
	room    []byte
	inbound []packet
	tail    []byte
	status  driver.Status
	sleeper *bell.Bell
	frozen  bool // as a stopped process: it takes nothing in
	closed  bool
}

type packet struct{ frame, tail []byte }

const pipeDepth = 3

var shapes = map[string]driver.Limits{
	"small frames": {Frame: driver.MinFrame, Window: 64 << 10},
	"large frames": {Frame: 64<<10 + frameSlack, Window: 1 << 20},
	"tails":        {Frame: 16 << 10, MinTail: 8 << 10, MaxTail: 256 << 10, Window: 1 << 20},
}

func newPipes(limits driver.Limits) (a, b *pipe) {
	a, b = &pipe{mu: new(sync.Mutex), limits: limits}, &pipe{limits: limits}
	a.peer, b.peer, b.mu = b, a, a.mu
	return a, b
}

func (p *pipe) locked(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
}

func (p *pipe) notify() {
	p.status.Moved = true
	if p.sleeper != nil {
		p.sleeper.Ring()
		p.sleeper = nil
	}
}

func (p *pipe) freeze(frozen bool) {
	p.locked(func() {
		p.frozen = frozen
		p.notify()
	})
}

func (p *pipe) Limits() driver.Limits { return p.limits }

func (p *pipe) Reserve(least int) (room []byte) {
	p.locked(func() {
		if len(p.peer.inbound) < pipeDepth {
			p.room = make([]byte, least+rand.IntN(p.limits.Frame-least+1))
			room = p.room
		}
	})
	return room
}

func (p *pipe) Commit(size int, tail driver.Buffer) {
	p.locked(func() {
		p.peer.inbound = append(p.peer.inbound, packet{slices.Clone(p.room[:size]), tail.Bytes()})
		p.peer.notify()
	})
}

func (p *pipe) Flush() bool { return true }

func (p *pipe) Poll() (status driver.Status) {
	p.locked(func() {
		if p.tail != nil && !p.frozen && len(p.inbound[0].tail) > 0 {
			copy(p.tail, p.inbound[0].tail)
			p.tail, p.inbound, p.status.TailLanded, p.status.Moved = nil, p.inbound[1:], true, true
			p.peer.status.TailsSent++
			p.peer.notify()
		}
		if status, p.status = p.status, (driver.Status{}); p.peer.closed && !p.frozen {
			status.Err = io.EOF
		}
		status.Moved = status.Moved || p.next() != nil
	})
	return status
}

func (p *pipe) next() []byte {
	if len(p.inbound) == 0 || p.tail != nil || p.frozen {
		return nil
	}
	return p.inbound[0].frame
}

func (p *pipe) Next() (frame []byte) {
	p.locked(func() { frame = p.next() })
	return frame
}

func (p *pipe) Release(tail driver.Buffer) {
	p.locked(func() {
		clear(p.inbound[0].frame)
		if p.tail = tail.Bytes(); p.tail == nil {
			p.inbound = p.inbound[1:]
			p.peer.notify()
		} else {
			p.status.Moved = true
		}
	})
}

func (p *pipe) Arm(b *bell.Bell) (armed bool) {
	p.locked(func() {
		if armed = !p.status.Moved && p.next() == nil && (!p.peer.closed || p.frozen); armed {
			p.sleeper = b
		}
	})
	return armed
}

func (p *pipe) Rest() {}

func (p *pipe) Close() error {
	p.locked(func() {
		p.closed = true
		for i := range p.peer.inbound {
			p.peer.inbound[i].tail = nil
		}
		p.peer.notify()
	})
	return nil
}

// A side is a session with what it was made from.
type side struct {
	*Session
	table *registry.Table
	pipe  *pipe
}

func start(t testing.TB, link driver.Link, table *registry.Table, peer registry.Owner, timeout time.Duration) *Session {
	s, err := New(Config{
		Link: link, Table: table, Peer: peer, Ended: func(error) {},
		PeerTimeout: timeout, Heartbeat: min(timeout/10, time.Second), EarlyBytes: 8 << 20,
	})
	require.NoError(t, err)
	s.Start()
	t.Cleanup(func() {
		s.mu.Lock()
		s.end(net.ErrClosed)
		s.mu.Unlock()
		_ = s.Close()
		require.NoError(t, table.Close())
	})
	return s
}

func connect(t testing.TB, limits driver.Limits, timeout time.Duration) (a, b side) {
	a.table, b.table = registry.NewTable(), registry.NewTable()
	a.pipe, b.pipe = newPipes(limits)
	a.Session = start(t, a.pipe, a.table, b.table.Owner(), timeout)
	b.Session = start(t, b.pipe, b.table, a.table.Owner(), timeout)
	return a, b
}

func eachShape(t *testing.T, test func(t *testing.T, a, b side)) {
	for name, limits := range shapes {
		t.Run(name, func(t *testing.T) {
			a, b := connect(t, limits, time.Minute)
			test(t, a, b)
		})
	}
}

func (s side) expose(t testing.TB, memory []byte) (*registry.Region, mr.Remote) {
	region, err := s.table.Register(memory, mr.RemoteRead|mr.RemoteWrite|mr.RemoteAtomic)
	require.NoError(t, err)
	return region, region.Remote()
}

func noise(seed uint64, size int) []byte {
	p := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)}).Read(p)
	return p
}

// anySize favours the neighbourhoods of the thresholds.
func anySize(r *rand.Rand) int {
	edges := []int{0, 64, outboxSize, driver.MinFrame, 8 << 10, copySize, 256 << 10, eagerSize}
	return max(edges[r.IntN(len(edges))]+r.IntN(5)-2+r.IntN(2)*r.IntN(3000), 0)
}
