package ofi

import (
	"errors"
	"io"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/mr"
)

func TestRandomCalls(t *testing.T) {
	eachProvider(t, randomCalls)
	t.Run("udp", func(t *testing.T) {
		eachSeed(t, Query{Provider: "udp", Type: DGRAM, Source: loopback}, randomCalls)
	})
}

// A muddle is a program that opens, connects, uses and closes objects with no regard for their state.
type muddle struct {
	*script
	hosts     []*node
	nodes     []*node // each shares all but its endpoint with a host
	counters  map[*Domain]*Counter
	targets   map[*Domain]*Region
	listeners map[*EQ]Address
	objects   []io.Closer
}

// randomCalls allows any call to fail, but none to crash or hang. In the end every operation
// must have completed, and every handle be free.
func randomCalls(s *script) {
	m := &muddle{script: s, counters: map[*Domain]*Counter{}, targets: map[*Domain]*Region{}, listeners: map[*EQ]Address{}}
	s.careless = true
	info := find(s.t, s.query)
	for range 2 {
		host := newHost(s.t, info)
		m.hosts, m.targets[host.domain] = append(m.hosts, host), s.target(host)
		if counter, err := host.domain.OpenCounter(); err == nil {
			m.counters[host.domain] = kept(counter, nil)(s.t)
			m.objects = append(m.objects, counter)
		}
		if info.Type == MSG {
			listener := kept(host.fabric.Listen(nil, host.eq))(s.t)
			m.listeners[host.eq], _ = listener.Name()
			m.objects = append(m.objects, listener)
		}
		m.objects = append(append(m.objects, m.targets[host.domain]), host.objects()[1:]...)
	}
	s.t.Cleanup(m.closeEndpoints) // after a failure, lets the regions close
	for _, host := range m.hosts {
		m.openEndpoint(host, nil)
	}
	for range 600 {
		m.step(m.nodes[max(0, len(m.nodes)-1-s.IntN(4))])
	}
	m.closeEndpoints()
	for _, host := range m.hosts {
		for range len(s.open) + 1 {
			s.reap(host)
		}
	}
	if !slices.ContainsFunc(m.hosts, func(host *node) bool { return host.cq.gate.Closed() }) {
		require.Empty(s.t, s.open, "operations that never completed")
	}
}

func (m *muddle) closeEndpoints() {
	for _, n := range m.nodes {
		m.call(n, "close", n.Close)
	}
}

// call logs first, so that -v shows what a crash or hang happened in.
func (m *muddle) call(n *node, name string, call func() error) {
	m.t.Logf("%p: %s", n.Endpoint, name)
	if err := call(); err != nil {
		m.t.Log(err)
		var named *Error
		require.True(m.t, err == ErrAgain || errors.As(err, &named), "%s: %v", name, err)
	}
}

func (m *muddle) openEndpoint(host *node, request *ConnRequest) {
	n := *host
	config := EndpointConfig{CQ: n.cq, AV: n.av, EQ: n.eq, Request: request}
	if len(m.nodes) >= 2 {
		config.TxSize, config.RxSize = pick(m.script, 0, 1, 3, 64), pick(m.script, 0, 1, 3, 64)
	}
	if counter := m.counters[n.domain]; counter != nil && len(m.nodes) >= 2 && m.IntN(2) == 0 {
		config.Counters = map[*Counter]Caps{counter: CapSend | CapRecv}
	}
	if n.other = pick(m.script, m.hosts...); request == nil {
		config.Destination = m.listeners[n.other.eq]
	}
	m.call(host, "open", func() (err error) {
		if n.Endpoint, err = n.domain.OpenEndpoint(config); err == nil {
			m.nodes = append(m.nodes, &n)
		}
		return err
	})
}

func (m *muddle) step(n *node) {
	switch chance := m.IntN(1000); {
	case chance < 400:
		m.poll(pick(m.script, m.hosts...))
	case chance < 800:
		target := m.targets[n.other.domain].Remote(0)
		if m.IntN(50) == 0 {
			target = pick(m.script, Remote{}, Remote{target.Addr + 1<<30, target.Key})
		}
		if !n.gate.Closed() && !n.domain.gate.Closed() || !n.needsDesc {
			_ = m.post(n, m.op(n, m.kind(n.info), m.size(), target))
		}
	case chance < 820:
		m.call(n, "inject", func() error { return n.Inject(text[:pick(m.script, sizes...)], n.peer) })
	case chance < 850:
		m.call(n, "cancel", func() error { return n.Cancel(m.lastID - m.Uint64N(8)) })
	case chance < 930:
		m.call(n, "meet", func() error { return m.meet(n) })
	case chance < 950:
		m.call(n, "wait", func() error {
			_, err := n.cq.TryWait()
			if counter := m.counters[n.domain]; counter != nil && err == nil {
				_, _, err = counter.Read()
			}
			return err
		})
	case chance < 965 && (len(m.nodes) < 5 || !n.info.isRxm()): // its endpoints are slow to open
		m.openEndpoint(pick(m.script, m.hosts...), nil)
	case chance < 980 && n.av != nil:
		m.call(n, "remove", func() error { return n.av.Remove(n.peer) })
	case chance < 980:
		m.call(n, "shut down", n.Shutdown)
	case chance < 990:
		m.call(n, "close", n.Close)
	case chance < 999:
		m.call(n, "register", func() error {
			region, err := n.Register(make([]byte, pick(m.script, sizes...)), mr.RemoteRead)
			if err != nil {
				return err
			}
			return region.Close()
		})
	default:
		m.call(n, "close another object", pick(m.script, m.objects...).Close)
	}
}

// size leaves out the large transfers of rxm, which does not clean up after one that is cut short.
func (m *muddle) size() int {
	if m.hosts[0].domain.info.isRxm() {
		return pick(m.script, sizes[:slices.Index(sizes, 8192)]...)
	}
	return pick(m.script, sizes...)
}

func (m *muddle) meet(n *node) error {
	switch {
	case n.request != nil:
		return n.Accept(nil)
	case n.eq != nil:
		return n.Connect(m.listeners[n.other.eq], nil)
	}
	other := m.nodes[max(0, len(m.nodes)-1-m.IntN(4))]
	name, err := other.Name()
	if err == nil {
		n.other = other
		n.peer, err = n.av.Insert(name)
	}
	return err
}

func (m *muddle) poll(host *node) {
	m.reap(host)
	for _, event := range host.events {
		m.t.Logf("%p: event %v", event.Endpoint, event.Kind)
		if request := event.Request; request != nil && m.IntN(8) == 0 {
			m.call(host, "reject", func() error { return request.Reject(nil) })
		} else if request != nil {
			m.openEndpoint(host, request)
		}
	}
	host.events = nil
}
