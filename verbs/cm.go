package verbs

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"syscall"

	"github.com/weft/weft/cgo/ibv"
	"github.com/weft/weft/internal/lifetime"
	"github.com/weft/weft/internal/netpoll"
)

// An identifier is the connection manager's socket. Each has its own event channel, so
// that nothing has to route events between goroutines.
type identifier struct {
	gate   lifetime.Gate
	native ibv.ID
	waiter *netpoll.Waiter
}

func (id *identifier) create(op string) error {
	if err := ibv.LoadCM(); err != nil {
		return &OpError{Op: op, Err: err}
	}
	native, fd, err := ibv.CreateID()
	if err != nil {
		return &OpError{Op: op, Err: err, Hint: "the connection manager needs an RDMA device, the module rdma_ucm and /dev/infiniband/rdma_cm"}
	}
	id.adopt(native, fd)
	return nil
}

func (id *identifier) adopt(native ibv.ID, fd int) {
	id.native, id.waiter = native, netpoll.New(fd)
	id.gate.Open("verbs.identifier", native.Destroy)
}

// next waits for an event. The caller is inside the gate.
func (id *identifier) next(ctx context.Context) (event ibv.CMEvent, err error) {
	if stopped := id.waiter.Wait(ctx, func() bool {
		event, err = id.native.NextEvent()
		return !errors.Is(err, syscall.EAGAIN)
	}); stopped != nil {
		return event, stopped
	}
	return event, err
}

func (id *identifier) close() error {
	id.waiter.Close()
	if err := id.gate.Close(); err != nil {
		return &OpError{Op: "destroy a connection identifier", Err: err}
	}
	return nil
}

// A RejectedError says that the peer, or its host, refused a connection. It matches
// syscall.ECONNREFUSED.
type RejectedError struct {
	Data []byte // what the peer gave to Conn.Reject, perhaps padded with zeros
}

func (e *RejectedError) Error() string {
	return "the connection was rejected, or nothing listens there"
}

// Unwrap returns syscall.ECONNREFUSED.
func (e *RejectedError) Unwrap() error { return syscall.ECONNREFUSED }

// unexpected explains an event that ends what was being waited for.
func unexpected(event ibv.CMEvent) error {
	switch {
	case event.Type == ibv.CMRejected:
		return &RejectedError{Data: event.Data}
	case event.Type == ibv.CMDeviceRemoval:
		return syscall.ENODEV
	case event.Type == ibv.CMDisconnected:
		return syscall.ECONNRESET
	case event.Status < 0:
		return syscall.Errno(-event.Status)
	}
	return fmt.Errorf("connection manager event %d with status %d: %w", event.Type, event.Status, syscall.ECONNABORTED)
}

// A Listener receives connection requests.
type Listener struct {
	id   identifier
	addr netip.AddrPort
}

// Listen listens on an RDMA device's IP address, or on all of them if that is unspecified.
// Port 0 picks a free one.
func Listen(addr netip.AddrPort) (*Listener, error) {
	const backlog = 1024
	op := "listen on " + addr.String()
	if !addr.IsValid() {
		return nil, &OpError{Op: op, Err: syscall.EINVAL}
	}
	l := new(Listener)
	if err := l.id.create(op); err != nil {
		return nil, err
	}
	if err := l.id.native.Listen(addr, backlog); err != nil {
		return nil, errors.Join(&OpError{Op: op, Err: err, Hint: "the address must be an RDMA device's, and the port free"}, l.Close())
	}
	l.addr = l.id.native.Query().Local
	return l, nil
}

// Addr returns the address with its port.
func (l *Listener) Addr() netip.AddrPort { return l.addr }

// Next waits for a request. Answer it with [Conn.Accept] or [Conn.Reject], and close it.
func (l *Listener) Next(ctx context.Context) (*Conn, error) {
	conn, err := l.next(ctx)
	if err != nil {
		return nil, &OpError{Op: "wait for a connection on " + l.addr.String(), Err: err}
	}
	return conn, nil
}

func (l *Listener) next(ctx context.Context) (*Conn, error) {
	if !l.id.gate.Enter() {
		return nil, lifetime.ErrClosed
	}
	defer l.id.gate.Leave()
	for {
		event, err := l.id.next(ctx)
		switch {
		case err != nil:
			return nil, err
		case event.Type == ibv.CMDeviceRemoval:
			return nil, unexpected(event)
		case event.Type != ibv.CMConnectRequest:
			continue
		}
		fd, err := event.Request.Detach()
		if err != nil {
			return nil, errors.Join(err, event.Request.Destroy())
		}
		conn := &Conn{attr: event.Request.Query(), request: event}
		conn.id.adopt(event.Request, fd)
		conn.phase.Store(requested)
		return conn, nil
	}
}

// Close stops listening. Connections that Next has returned are not affected.
func (l *Listener) Close() error { return l.id.close() }
