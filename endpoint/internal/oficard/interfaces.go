package oficard

import (
	"context"
	"errors"
	"net/netip"

	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/endpoint/internal/tcpcommon"
	"github.com/weft/weft/mr"
	"github.com/weft/weft/ofi"
)

// onInterfaces is the transport of a provider that runs on the kernel's sockets. It chooses
// network interfaces as the socket transport does.
//
// Each queue has a domain of its own. Such a provider watches all sockets of a domain together,
// so in a shared one every message would wake every queue.
type onInterfaces struct {
	query      ofi.Query
	traits     traits
	interfaces *tcpcommon.Interfaces
	all        []driver.Card // as found by Open
}

func openOnInterfaces(sample *card, options driver.Options) (_ driver.Cards, err error) {
	offer := sample.offer
	queries := sample.traits.queries(offer.Provider, offer.Type)
	t := &onInterfaces{query: queries[len(queries)-1], traits: sample.traits}
	if t.interfaces, err = tcpcommon.NewInterfaces(options, dialect(offer), sample.info.Detail); err != nil {
		return nil, err
	}
	if t.all, err = t.on(driver.Route{}); err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}

func (t *onInterfaces) Cards(route driver.Route) ([]driver.Card, error) {
	if route == (driver.Route{}) { // each registration of a region asks
		return t.all, nil
	}
	return t.on(route)
}

func (t *onInterfaces) on(route driver.Route) (cards []driver.Card, err error) {
	infos, err := t.interfaces.On(route)
	for _, info := range infos {
		cards = append(cards, networkInterface{t, info})
	}
	return cards, err
}

func (t *onInterfaces) Close() error { return t.interfaces.Close() }

type networkInterface struct {
	transport *onInterfaces
	info      driver.Info
}

func (n networkInterface) Info() driver.Info { return n.info }

func (n networkInterface) Registrar() mr.Registrar { return nil }

func (n networkInterface) NewQueue(setup driver.Setup, depth driver.Depth) (_ driver.Queue, err error) {
	t := n.transport
	query := t.query
	query.Source = ofi.IPAddress(netip.AddrPortFrom(t.interfaces.Local(n.info, setup.Route), 0))
	found, err := ofi.Discover(query)
	if err != nil {
		return nil, err
	}
	own := &card{info: n.info, offer: found.Found[0], traits: t.traits, source: query.Source}
	if err := own.open(); err != nil {
		return nil, err
	}
	q := &routedQueue{interfaces: t.interfaces, setup: setup}
	q.resources.Push(own.close)
	if err := q.open(own, setup, depth); err != nil {
		return nil, err
	}
	return q, nil
}

// A routedQueue takes only a port from its peer, which so cannot send it to another host.
type routedQueue struct {
	queue
	interfaces *tcpcommon.Interfaces
	setup      driver.Setup
}

func (q *routedQueue) Registrar() mr.Registrar { return localOnly{q.queue.Registrar()} }

// localOnly keeps the provider from serving a region to peers, which only the protocol may do.
type localOnly struct{ mr.Registrar }

func (r localOnly) RegisterMemory(memory mr.Memory, _ mr.Access) (mr.Registration, error) {
	return r.Registrar.RegisterMemory(memory, mr.Local)
}

func (q *routedQueue) Address() []byte {
	bound, listens := q.address.AddrPort()
	if !listens {
		return nil
	}
	return tcpcommon.PortAddress(bound.Port())
}

func (q *routedQueue) Connect(ctx context.Context, peer []byte) error {
	if q.listener != nil {
		return q.connect(ctx, nil)
	}
	target, err := q.interfaces.Target(q.setup, peer)
	q.fail(err)
	return q.connect(ctx, ofi.IPAddress(target))
}
