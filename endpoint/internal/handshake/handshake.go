// Package handshake turns a TCP connection into a link to the same peer.
//
// Both sides send a preamble with the protocol's version, start TLS if they use it, and say
// which devices they have. Then they try the transports that they share, in the dialer's order,
// until one connects and proves that its two ends know the handshake's secret (choose.go).
package handshake

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/internal/registry"
)

// Transport is an open transport and its name.
type Transport struct {
	Name string
	driver.Transport
}

// A Rejection says why a transport is not used.
type Rejection struct {
	Transport string
	Reason    string
}

// String returns "transport: reason".
func (r Rejection) String() string { return r.Transport + ": " + r.Reason }

// Config is one side's part in a handshake.
type Config struct {
	Dialer      bool
	Host        string // as dialled, for TLS
	Confined    bool   // see driver.Route
	Stream      bool
	RequireRDMA bool
	PeerTimeout time.Duration
	TLS         *tls.Config
	Table       *registry.Table
	Transports  []Transport // best first
	Refusal     string      // if set, the peer is told this and turned away
}

// Result is what a handshake settled on.
type Result struct {
	Link driver.Link
	// Control is the connection that carried the handshake, or nil if the link itself reports the peer's death.
	Control     net.Conn
	Peer        registry.Owner
	PeerTimeout time.Duration // the peer's
	TLS         *tls.ConnectionState

	Transport string
	RDMA      bool
	Rails     []Rail
	Rejected  []Rejection // the transports that this side ranks higher
	Fallback  bool        // one of those might have been expected to work
}

// A Rail is a pair of devices.
type Rail struct{ Local, Peer driver.Info }

type hello struct {
	Owner       registry.Owner
	Nonce       []byte
	PeerTimeout time.Duration
	Stream      bool
	RequireRDMA bool
	Offers      []offer
}

type offer struct {
	Transport string
	Devices   []driver.Info
}

type handshake struct {
	Config
	raw          *net.TCPConn
	conn         net.Conn // raw, or TLS over it
	route        driver.Route
	secret       driver.Secret
	mine, theirs hello
	devices      map[string][]driver.Device
	reasons      map[string]string // by transport
	result       Result
}

// Run takes over raw, even if it fails. It gives up after PeerTimeout.
func Run(ctx context.Context, raw *net.TCPConn, config Config) (*Result, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, config.PeerTimeout,
		fmt.Errorf("the peer did not finish the handshake within %v (is a weft listener at that address?): %w", config.PeerTimeout, os.ErrDeadlineExceeded))
	defer cancel()
	undisturbed := context.AfterFunc(ctx, func() { _ = raw.SetDeadline(time.Unix(0, 1)) })

	h := &handshake{Config: config, raw: raw, conn: raw, devices: map[string][]driver.Device{}, reasons: map[string]string{}}
	h.route = driver.Route{
		Local:    raw.LocalAddr().(*net.TCPAddr).AddrPort().Addr().Unmap(),
		Peer:     raw.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap(),
		Confined: config.Confined,
	}
	err := h.greet(ctx)
	if err == nil {
		err = h.choose(ctx)
	}
	if !undisturbed() {
		err = context.Cause(ctx)
	}
	if err == nil {
		return &h.result, nil
	}
	if h.result.Link != nil {
		err = errors.Join(err, h.result.Link.Close())
	}
	_ = raw.Close() // an adopter may have done so
	return nil, err
}

// exchange sends mine and returns the peer's message of the same step.
func (h *handshake) exchange(mine message) (message, error) {
	writeErr := writeMessage(h.conn, mine)
	theirs, err := readMessage(h.conn) // may say why the write failed
	if err == nil && theirs.Problem == "" {
		err = writeErr
	}
	return theirs, err
}

func (h *handshake) greet(ctx context.Context) error {
	// Heartbeats travel on the link, and the path of this connection may fail while that lives on.
	if err := h.raw.SetKeepAlive(false); err != nil {
		return err
	}
	if _, err := h.raw.Write(preamble(h.TLS != nil)); err != nil {
		return err
	}
	if err := readPreamble(h.raw, h.TLS != nil); err != nil {
		return err
	}
	if h.TLS != nil {
		conn, err := secure(ctx, h.raw, h.Config)
		if err != nil {
			return fmt.Errorf("TLS: %w", unexpected(err))
		}
		state := conn.ConnectionState()
		h.conn, h.result.TLS = conn, &state
	}

	h.describe()
	theirs, err := h.exchange(message{Hello: &h.mine, Problem: h.Refusal})
	switch {
	case err != nil:
		return err
	case h.Refusal != "":
		return errors.New(h.Refusal)
	case theirs.Problem != "":
		return fmt.Errorf("the peer refused: %q", clip(theirs.Problem))
	case theirs.Hello == nil || theirs.Hello.Owner == 0 || theirs.Hello.PeerTimeout <= 0:
		return fmt.Errorf("%w: its greeting is incomplete", ErrIncompatible)
	case theirs.Hello.Stream != h.Stream:
		return fmt.Errorf("%w: only one side wants a stream: use Dial with Listen, and DialStream with ListenStream", ErrIncompatible)
	}
	h.theirs = *theirs.Hello
	h.result.Peer, h.result.PeerTimeout = h.theirs.Owner, h.theirs.PeerTimeout
	dialer, listener := h.sides()
	h.secret = h.secret.Derive(string(dialer.Nonce)).Derive(string(listener.Nonce))
	return nil
}

func (h *handshake) describe() {
	h.mine = hello{Owner: h.Table.Owner(), Nonce: []byte(rand.Text()), PeerTimeout: h.PeerTimeout, Stream: h.Stream, RequireRDMA: h.RequireRDMA}
	for _, t := range h.Transports {
		devices, err := t.Devices(h.route)
		if err != nil {
			h.reasons[t.Name] = err.Error()
			continue
		}
		o := offer{Transport: t.Name}
		for _, device := range devices {
			o.Devices = append(o.Devices, device.Info())
		}
		h.devices[t.Name], h.mine.Offers = devices, append(h.mine.Offers, o)
	}
}

func (h *handshake) sides() (dialer, listener *hello) {
	if h.Dialer {
		return &h.mine, &h.theirs
	}
	return &h.theirs, &h.mine
}

// clip bounds text from the peer.
func clip(text string) string { return text[:min(len(text), 500)] }
