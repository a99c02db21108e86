package handshake

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/endpoint/internal/rail"
)

// ErrNoPath reports that no allowed transport works, here or between two peers.
var ErrNoPath = errors.New("no usable transport")

// NoPath is ErrNoPath with the reason for each transport.
type NoPath struct {
	Rejected []Rejection
	Causes   []error
}

// Error has a line for each transport.
func (e *NoPath) Error() string {
	text := ErrNoPath.Error() + ":"
	for _, r := range e.Rejected {
		text += "\n\t" + strings.ReplaceAll(r.String(), "\n", "; ")
	}
	return text
}

// Unwrap returns ErrNoPath and the causes.
func (e *NoPath) Unwrap() []error { return append([]error{ErrNoPath}, e.Causes...) }

// sameHost reports whether a transport is not expected to reach other hosts.
func sameHost(transport string) bool { return transport == "shm" }

func (h *hello) devices(transport string) []driver.Info {
	if i := slices.IndexFunc(h.Offers, func(o offer) bool { return o.Transport == transport }); i >= 0 {
		return h.Offers[i].Devices
	}
	return nil
}

// choose leaves the best link that works in the result. Both sides take the same steps, from the same two greetings.
func (h *handshake) choose(ctx context.Context) error {
	dialer, _ := h.sides()
	tried := map[string]bool{}
	for _, o := range dialer.Offers {
		name := o.Transport
		if tried[name] || h.devices[name] == nil {
			continue
		}
		tried[name] = true
		devices, problem := h.pair(name)
		if problem == "" {
			var err error
			if problem, err = h.attempt(ctx, name, devices); err != nil {
				return err
			}
		}
		if problem == "" {
			h.result.Transport, h.result.Rejected = name, h.rejected(name)
			h.result.Fallback = slices.ContainsFunc(h.result.Rejected, func(r Rejection) bool {
				return !sameHost(r.Transport) || h.route.Local == h.route.Peer
			})
			return nil
		}
		h.reasons[name] = problem
	}
	return &NoPath{Rejected: h.rejected("")}
}

// rejected explains this side's transports that rank above chosen.
func (h *handshake) rejected(chosen string) (all []Rejection) {
	for _, t := range h.Transports {
		reason := h.reasons[t.Name]
		switch {
		case t.Name == chosen:
			return all
		case reason != "":
		case h.theirs.devices(t.Name) == nil:
			reason = h.notOffered()
		default:
			reason = "the dialer prefers " + chosen
		}
		all = append(all, Rejection{t.Name, reason})
	}
	return all
}

func (h *handshake) notOffered() string {
	var names []string
	for _, o := range h.theirs.Offers {
		names = append(names, o.Transport)
	}
	return "the peer offers only " + clip(fmt.Sprintf("%q", names))
}

// pair fills in the result's rails and returns this side's devices, or why the transport will not do.
func (h *handshake) pair(name string) (devices []driver.Device, problem string) {
	mine, theirs := h.mine.devices(name), h.theirs.devices(name)
	if len(theirs) == 0 {
		return nil, h.notOffered()
	}
	dialer, listener := h.sides()
	h.result.Rails = nil
	native := driver.Put | driver.Get | driver.Atomic
	for _, match := range rail.Pair(dialer.devices(name), listener.devices(name)) {
		here, there := match.Dialer, match.Listener
		if !h.Dialer {
			here, there = there, here
		}
		devices = append(devices, h.devices[name][here])
		h.result.Rails = append(h.result.Rails, Rail{mine[here], theirs[there]})
		native &= mine[here].Native & theirs[there].Native
	}
	h.result.RDMA = native.RDMA()
	switch {
	case len(devices) == 0:
		return nil, fmt.Sprintf("this side has %q and the peer %q", mine[0].Dialect, clip(theirs[0].Dialect))
	case h.result.RDMA:
	case h.mine.RequireRDMA:
		return nil, "RequireRDMA is set, and the path has no native " + native.Missing()
	case h.theirs.RequireRDMA:
		return nil, "the peer has RequireRDMA set, and the path has no native " + native.Missing()
	}
	return devices, ""
}

// attempt returns a problem if this transport failed, and an error if the handshake did.
func (h *handshake) attempt(ctx context.Context, name string, devices []driver.Device) (problem string, err error) {
	var peers []driver.Info
	for _, r := range h.result.Rails {
		peers = append(peers, r.Peer)
	}
	device := rail.Bundle(devices, peers)
	setup := driver.Setup{Dialer: h.Dialer, Secret: h.secret.Derive(name), Route: h.route, Peer: peers[0], Table: h.Table}
	if adopter, ok := device.(driver.Adopter); ok && device.Info().Adopts && peers[0].Adopts {
		return "", h.handOver(adopter)
	}

	var mine message
	half, err := device.Prepare(setup)
	if err != nil {
		mine.Problem = err.Error()
	} else {
		mine.Address = half.Address()
	}
	theirs, err := h.exchange(mine)
	if problem = verdict(mine, theirs); problem != "" || err != nil {
		if mine.Problem == "" {
			err = errors.Join(err, half.Close())
		}
		return problem, err
	}
	return h.connect(ctx, half, theirs.Address, setup, device.Info().Standalone)
}

func verdict(mine, theirs message) string {
	if mine.Problem == "" && theirs.Problem != "" {
		return fmt.Sprintf("the peer says %q", clip(theirs.Problem))
	}
	return mine.Problem
}

// connect gives up as soon as the peer does, and leaves time for other transports.
func (h *handshake) connect(ctx context.Context, half driver.Pending, address []byte, setup driver.Setup, standalone bool) (problem string, err error) {
	deadline, _ := ctx.Deadline()
	limit := (time.Until(deadline) / 2).Round(time.Millisecond)
	first := h.result.Rails[0] // a bad choice of either end looks like silence
	ctx, giveUp := context.WithTimeoutCause(ctx, limit, fmt.Errorf("it did not connect within %v, from %s (%s) to %q (%q)",
		limit, first.Local.Name, first.Local.Detail, clip(first.Peer.Name), clip(first.Peer.Detail)))
	defer giveUp()

	var theirs message
	heard := make(chan error, 1)
	go func() {
		var err error
		if theirs, err = readMessage(h.conn); err != nil || theirs.Problem != "" {
			giveUp()
		}
		heard <- err
	}()
	var link driver.Link
	var connectErr error
	if standalone {
		link, connectErr = half.Connect(ctx, address)
	} else {
		link, connectErr = driver.Connect(ctx, half, address, setup)
	}
	var mine message
	if connectErr != nil {
		mine.Problem = connectErr.Error()
	}
	writeErr := writeMessage(h.conn, mine)
	err = cmp.Or(<-heard, writeErr)
	if errors.Is(connectErr, context.Canceled) && theirs.Problem != "" {
		mine.Problem = ""
	}
	if problem = verdict(mine, theirs); problem == "" && err == nil {
		h.result.Link, h.result.Control = link, h.raw
		if standalone {
			h.result.Control = nil
			_ = h.raw.Close() // each side has read all that the other sent
		}
	} else if connectErr == nil {
		err = errors.Join(err, link.Close())
	}
	return problem, err
}

// handOver gives the connection to the link. The listener's plain byte comes after the dialer's
// last message, so that TLS has read nothing of the link's ahead on either side.
func (h *handshake) handOver(adopter driver.Adopter) (err error) {
	turn := []byte{0}
	if h.Dialer {
		if err = writeMessage(h.conn, message{}); err == nil {
			_, err = io.ReadFull(h.raw, turn)
		}
	} else if _, err = readMessage(h.conn); err == nil {
		_, err = h.raw.Write(turn)
	}
	if err != nil {
		return unexpected(err)
	}
	link, err := adopter.Adopt(h.raw)
	if err == nil {
		h.result.Link = link
	}
	return err
}
