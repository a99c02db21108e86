// Package handshake turns a TCP connection into a link to the same peer.
//
// Both sides send a preamble with the protocol's version, start TLS if they use it, and say
// which devices they have. Then they try the transports that they share, in the dialer's order,
// until one connects and proves that its two ends know the handshake's secret (choose.go).
// Without TLS the preamble and the greeting leave together, and a link that adopts the
// connection needs nothing more: one write on each side.
package handshake

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strconv"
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
	PeerTimeout time.Duration // as given to NewTimeouts
	TLS         *tls.Config
	Table       *registry.Table
	Transports  []Transport // best first
	Refusal     string      // if set, the peer is told this and turned away
}

// Result is what a handshake settled on.
type Result struct {
	Link driver.Link
	// Control is the connection that carried the handshake, or nil if the link itself reports the peer's death.
	Control net.Conn
	Peer    registry.Owner
	TLS     *tls.ConnectionState

	Transport string
	Native    driver.Ops // what the devices at both ends of every rail offer
	Rails     []Rail
	Rejected  []Rejection // the transports that this side ranks higher, and the chosen one if its first plan failed
	Fallback  bool        // one of those was wanted, and might have been expected to work
}

// A Rail is a pair of devices.
type Rail struct{ Local, Peer driver.Info }

type handshake struct {
	Config
	raw          *net.TCPConn
	conn         net.Conn // raw, or TLS over it
	route        driver.Route
	deadline     time.Time
	mine, theirs hello
	candidates   []candidate // one for each of Transports
	result       Result

	nonce   [16]byte
	in, out [usualMessage]byte // apart, since connect reads and writes at once
}

// A candidate is one of this side's transports on the handshake's route.
type candidate struct {
	name    string
	devices []driver.Device
	problem string // why it will not do, once that is known
	setback string // why only its second plan did
}

// Run takes over raw, even if it fails. It gives up when ctx ends, which the caller must
// bound with [Timeouts].
//
// raw must have TCP's keep-alive off: its path may fail while the link lives on.
func Run(ctx context.Context, raw *net.TCPConn, config Config) (*Result, error) {
	undisturbed := context.AfterFunc(ctx, func() { _ = raw.SetDeadline(time.Unix(0, 1)) })

	h := &handshake{Config: config, raw: raw, conn: raw, deadline: time.Now().Add(config.PeerTimeout)}
	if deadline, ok := ctx.Deadline(); ok && deadline.Before(h.deadline) {
		h.deadline = deadline
	}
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
		return new(h.result), nil // a copy, so that whoever keeps it does not keep h
	}
	if h.result.Link != nil {
		err = errors.Join(err, h.result.Link.Close())
	}
	_ = raw.Close() // an adopter may have done so
	return nil, err
}

func (h *handshake) send(m *message) error {
	_, err := h.conn.Write(appendMessage(h.out[:0], m))
	return err
}

func (h *handshake) receive() (message, error) { return readMessage(h.conn, h.in[:]) }

// answerTo returns the peer's message of the step in which this side's write gave writeErr.
func (h *handshake) answerTo(writeErr error) (message, error) {
	theirs, err := h.receive() // may say why the write failed
	if err == nil && theirs.Problem == "" {
		err = writeErr
	}
	return theirs, err
}

// swapGreetings returns the peer's.
func (h *handshake) swapGreetings(ctx context.Context) (message, error) {
	opening := appendPreamble(h.out[:0], h.TLS != nil)
	if h.TLS == nil {
		opening = appendMessage(opening, h.describe())
	}
	_, writeErr := h.raw.Write(opening)
	if err := readPreamble(h.raw, h.in[:], h.TLS != nil); err != nil {
		return message{}, err
	}
	if h.TLS != nil {
		conn, err := secure(ctx, h.raw, &h.Config)
		if err = cmp.Or(writeErr, err); err != nil {
			return message{}, fmt.Errorf("TLS: %w", unexpected(err))
		}
		h.conn, h.result.TLS = conn, new(conn.ConnectionState())
		writeErr = h.send(h.describe())
	}
	return h.answerTo(writeErr)
}

func (h *handshake) greet(ctx context.Context) error {
	theirs, err := h.swapGreetings(ctx)
	switch {
	case err != nil:
		return err
	case h.Refusal != "":
		return errors.New(h.Refusal)
	case theirs.Problem != "":
		return fmt.Errorf("the peer refused: %q", clip(theirs.Problem))
	case theirs.Owner == 0:
		return fmt.Errorf("%w: its greeting is incomplete", ErrIncompatible)
	case theirs.Stream != h.Stream:
		return fmt.Errorf("%w: only one side wants a stream: use Dial with Listen, and DialStream with ListenStream", ErrIncompatible)
	}
	h.theirs = theirs.hello
	h.result.Peer = h.theirs.Owner
	return nil
}

// describe finds this side's devices and returns its greeting.
func (h *handshake) describe() *message {
	_, _ = rand.Read(h.nonce[:]) // it cannot fail
	h.mine = hello{Owner: h.Table.Owner(), Nonce: h.nonce[:], Stream: h.Stream, RequireRDMA: h.RequireRDMA}
	h.candidates = make([]candidate, len(h.Transports))
	for i, t := range h.Transports {
		devices, err := t.Devices(h.route)
		if err != nil {
			h.candidates[i] = candidate{name: t.Name, problem: err.Error()}
			continue
		}
		o := offer{t.Name, make([]driver.Info, len(devices))}
		for i, device := range devices {
			o.Devices[i] = device.Info()
		}
		h.candidates[i], h.mine.Offers = candidate{name: t.Name, devices: devices}, append(h.mine.Offers, o)
	}
	return &message{hello: h.mine, Problem: h.Refusal}
}

// secret returns what the two ends of this attempt's link prove that they know.
func (h *handshake) secret(transport string, plan int) driver.Secret {
	dialer, listener := h.sides()
	return driver.Secret{}.Derive(string(dialer.Nonce)).Derive(string(listener.Nonce)).Derive(transport + strconv.Itoa(plan))
}

func (h *handshake) sides() (dialer, listener *hello) {
	if h.Dialer {
		return &h.mine, &h.theirs
	}
	return &h.theirs, &h.mine
}

// clip bounds text from the peer.
func clip(text string) string { return text[:min(len(text), 500)] }
