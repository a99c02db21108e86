package ofi

import (
	"errors"
	"fmt"
	"syscall"
)

// The phases of an endpoint. One that needs no connection starts as connected.
const (
	unconnected = iota
	connecting
	connected // and perhaps shut down since, which the provider reports by itself
	refused
)

var (
	errNotConnected = fmt.Errorf("call Connect or Accept first: %w", syscall.ENOTCONN)
	errRefused      = fmt.Errorf("the connection was not made: %w", syscall.ENOTCONN)
	errConnecting   = errors.New("still connecting") // callers get ErrAgain
)

func (e *Endpoint) whyNotConnected() error {
	if e.gate.Closed() {
		return ErrClosed
	}
	switch e.phase.Load() {
	case unconnected:
		return errNotConnected
	case refused:
		return errRefused
	}
	return errConnecting
}

// connectedSince reports whether a post that gave err came too early, and the outcome of
// connecting is known by now. It drives the event queue, which the program need not be polling.
func (e *Endpoint) connectedSince(err error) bool {
	if err != errConnecting {
		return false
	}
	e.events.mu.Lock()
	defer e.events.mu.Unlock()
	if !e.gate.Closed() { // an open endpoint holds its queue
		e.events.drain()
	}
	return e.phase.Load() != connecting
}

// note follows the endpoint's events.
func (e *Endpoint) note(kind EventKind) {
	if kind == EventConnected {
		e.phase.CompareAndSwap(connecting, connected)
	} else {
		e.phase.CompareAndSwap(connecting, refused)
	}
}

// Connect starts connecting a MSG endpoint to a listener, and gives the peer data (at most
// 55 bytes on verbs, 256 on tcp). An event on the endpoint's EQ tells the outcome, and until
// then a send, read or write gives ErrAgain.
func (e *Endpoint) Connect(address Address, data []byte) error {
	return e.info.within("connect", gates(&e.gate), func() error {
		if e.info.Type != MSG || e.request != nil {
			return invalid("only a MSG endpoint without a request can")
		}
		if err := e.info.checkAddress(address); err != nil {
			return err
		}
		if e.destination != nil && e.destination.String() != address.String() {
			return invalid("the endpoint was opened for %v, not %v", e.destination, address)
		}
		return e.events.locked(func() error {
			return e.domain.control(func() error {
				if err := checkConnData(e.native.Object, data); err != nil {
					return err
				}
				if !e.phase.CompareAndSwap(unconnected, connecting) {
					return invalid("an endpoint connects only once")
				}
				return e.started(e.native.Connect(address, data))
			})
		})
	})
}

// Accept accepts the request that the endpoint was opened with, and gives the peer data.
// Post receives first. An event on the endpoint's EQ tells the outcome.
func (e *Endpoint) Accept(data []byte) error {
	return e.info.within("accept", gates(&e.gate), func() error {
		if e.request == nil {
			return invalid("the endpoint has no request")
		}
		return e.request.ifPending(func() error {
			return e.domain.control(func() error {
				if err := checkConnData(e.native.Object, data); err != nil {
					return err
				}
				delete(e.request.listener.pending, e.request)
				e.phase.Store(connecting)
				return e.started(e.native.Accept(data))
			})
		})
	})
}

// started ends the connecting if starting it gave err.
func (e *Endpoint) started(err error) error {
	if err != nil {
		e.phase.Store(refused)
	}
	return err
}

// Shutdown ends the connection of a MSG endpoint, whose peer gets EventShutdown.
// Outstanding operations may complete with an error, or only when the endpoint is closed.
func (e *Endpoint) Shutdown() error {
	return e.info.within("shut down", gates(&e.gate), func() error {
		if e.info.Type != MSG || e.phase.Load() == unconnected {
			return errNotConnected
		}
		e.note(EventShutdown)
		return e.events.locked(func() error { return e.exclusively(e.native.Shutdown) })
	})
}
