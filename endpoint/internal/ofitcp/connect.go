package ofitcp

import (
	"context"
	"errors"
	"io"
	"net/netip"

	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/endpoint/internal/tcpcommon"
	"github.com/weft/weft/ofi"
)

// connection is what a link needs until it is connected. The listening side has a port of its
// own for that long, and takes only the request that shows the ticket.
type connection struct {
	interfaces *tcpcommon.Interfaces
	setup      driver.Setup
	ticket     driver.Secret
	listener   *ofi.Listener
	port       uint16
	connected  bool
}

func (d device) Prepare(setup driver.Setup) (_ driver.Pending, err error) {
	t := d.transport
	local := t.interfaces.Local(d.info, setup.Route)
	l := &link{connection: connection{interfaces: t.interfaces, setup: setup, ticket: setup.Secret.Derive("ofi/tcp")}}
	defer l.resources.CloseIf(&err)
	if err := errors.Join(l.resources.Keep(&l.spool, l.spool.Open()), l.resources.Keep(&l.inlet, l.inlet.Open())); err != nil {
		return nil, err
	}
	if l.hub, err = t.join(local); err != nil {
		return nil, err
	}
	l.resources.Push(func() error {
		defer t.part(l.hub)
		return l.detach()
	})
	l.hub.mu.Lock()
	defer l.hub.mu.Unlock()
	if l.hub.add(l); setup.Dialer {
		return l, nil
	}
	if l.listener, err = l.hub.fabric.Listen(ofi.IPAddress(netip.AddrPortFrom(local, 0)), l.hub.events); err != nil {
		return nil, err
	}
	name, err := l.listener.Name()
	bound, _ := name.AddrPort()
	l.port = bound.Port()
	return l, err
}

func (l *link) Address() []byte { return tcpcommon.PortAddress(l.port) }

func (l *link) Connect(ctx context.Context, peer []byte) (_ driver.Link, err error) {
	defer l.resources.CloseIf(&err)
	if l.setup.Dialer {
		if err := l.dial(peer); err != nil {
			return nil, err
		}
	}
	err = driver.Retry(ctx, func() (bool, error) {
		l.hub.mu.Lock()
		defer l.hub.mu.Unlock()
		if err := l.hub.pollEvents(l); err != nil || !l.connected {
			return false, errors.Join(err, l.news.Err)
		}
		return true, l.stopListening()
	})
	if err != nil {
		return nil, err
	}
	return l, nil
}

func (l *link) dial(peer []byte) error {
	target, err := l.interfaces.Target(l.setup, peer)
	if err != nil {
		return err
	}
	l.hub.mu.Lock()
	defer l.hub.mu.Unlock()
	if err := l.openEndpoint(nil); err != nil {
		return err
	}
	return l.endpoint.Connect(ofi.IPAddress(target), l.ticket[:])
}

func (l *link) openEndpoint(request *ofi.ConnRequest) (err error) {
	l.endpoint, err = l.hub.domain.OpenEndpoint(ofi.EndpointConfig{CQ: l.hub.queue, EQ: l.hub.events, Request: request})
	return err
}

func (l *link) onEvent(event ofi.Event) {
	switch event.Kind {
	case ofi.EventRequest:
		if l.endpoint != nil || !l.ticket.Matches(event.Data) {
			_ = event.Request.Reject(nil) // a stranger's troubles are its own
			return
		}
		err := l.openEndpoint(event.Request)
		if err == nil {
			err = l.endpoint.Accept(nil)
		}
		l.fail(err)
	case ofi.EventConnected:
		l.connected = true
	case ofi.EventShutdown:
		l.shutDown = true
		l.wake()
	case ofi.EventError:
		if event.Endpoint != nil {
			l.fail(event.Err)
			l.wake()
		}
	}
	if l.shutDown && !l.connected {
		l.fail(io.EOF)
	}
}

func (l *link) stopListening() (err error) {
	if l.listener != nil {
		err = l.listener.Close()
	}
	l.listener = nil
	return err
}

func (l *link) detach() error {
	h := l.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	err := l.stopListening()
	if l.endpoint != nil {
		err = errors.Join(err, l.endpoint.Close())
	}
	h.remove(l)
	return errors.Join(err, h.pollEvents(l)) // takes its cancelled operations off the queue
}
