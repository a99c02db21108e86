// Package socket is the driver in plain Go: frames on a TCP connection.
//
// It takes over the handshake's own connection, and so works wherever that does. Only for
// interfaces that the user named does it connect again, to a port that admits the handshake's
// ticket alone.
package socket

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/endpoint/internal/tcpcommon"
)

type transport struct{ interfaces *tcpcommon.Interfaces }

// Open returns the transport.
func Open(options driver.Options) (driver.Transport, error) {
	if errUnsupported != nil {
		return nil, errUnsupported
	}
	interfaces, err := tcpcommon.NewInterfaces(options, "socket", "Go's TCP")
	return transport{interfaces}, err
}

func (t transport) Devices(route driver.Route) (devices []driver.Device, err error) {
	infos, err := t.interfaces.On(route)
	for _, info := range infos {
		info.Adopts = !t.interfaces.Named()
		devices = append(devices, device{t.interfaces, info})
	}
	return devices, err
}

func (t transport) Close() error { return t.interfaces.Close() }

type device struct {
	interfaces *tcpcommon.Interfaces
	info       driver.Info
}

func (d device) Info() driver.Info { return d.info }

func (device) Adopt(conn *net.TCPConn) (driver.Link, error) { return newLink(conn) }

func (d device) Prepare(setup driver.Setup) (_ driver.Pending, err error) {
	h := &half{interfaces: d.interfaces, setup: setup, ticket: setup.Secret.Derive("socket")}
	h.local = net.TCPAddrFromAddrPort(netip.AddrPortFrom(d.interfaces.Local(d.info, setup.Route), 0))
	if !setup.Dialer {
		h.listener, err = net.ListenTCP("tcp", h.local)
	}
	return h, err
}

type half struct {
	interfaces *tcpcommon.Interfaces
	setup      driver.Setup
	ticket     driver.Secret
	local      *net.TCPAddr
	listener   *net.TCPListener // nil on the dialer
}

func (h *half) Address() []byte {
	if h.listener == nil {
		return nil
	}
	return tcpcommon.PortAddress(h.listener.Addr().(*net.TCPAddr).AddrPort().Port())
}

func (h *half) Connect(ctx context.Context, peer []byte) (driver.Link, error) {
	connect := h.dial
	if h.listener != nil {
		connect = h.accept
	}
	conn, err := connect(ctx, peer)
	if err != nil {
		return nil, err
	}
	return newLink(conn)
}

func (h *half) dial(ctx context.Context, peer []byte) (*net.TCPConn, error) {
	target, err := h.interfaces.Target(h.setup, peer)
	if err != nil {
		return nil, err
	}
	conn, err := (&net.Dialer{LocalAddr: h.local}).DialContext(ctx, "tcp", target.String())
	if err != nil {
		return nil, err
	}
	if _, err := conn.Write(h.ticket[:]); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn.(*net.TCPConn), nil
}

// accept returns the first connection that shows the ticket. Strangers do not hold it up.
func (h *half) accept(ctx context.Context, _ []byte) (*net.TCPConn, error) {
	waiting, stop := context.WithCancel(ctx)
	context.AfterFunc(waiting, func() { _ = h.Close() })
	var checks sync.WaitGroup
	var found atomic.Pointer[net.TCPConn]
	conn, err := h.listener.AcceptTCP()
	for ; err == nil; conn, err = h.listener.AcceptTCP() {
		candidate := conn
		checks.Go(func() {
			spare := context.AfterFunc(waiting, func() { _ = candidate.Close() })
			var claim driver.Secret
			_, err := io.ReadFull(candidate, claim[:])
			if spare() && err == nil && h.ticket.Matches(claim[:]) && found.CompareAndSwap(nil, candidate) {
				stop()
			} else {
				_ = candidate.Close()
			}
		})
	}
	stop()
	checks.Wait()
	if conn = found.Load(); conn != nil {
		return conn, h.Close()
	}
	return nil, cmp.Or(context.Cause(ctx), err, h.Close())
}

func (h *half) Close() error {
	if h.listener != nil {
		_ = h.listener.Close() // fails only when closed already
	}
	return nil
}
