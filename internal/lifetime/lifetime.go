// Package lifetime makes native handles safe to close.
//
// Every Go object that owns a native handle embeds a [Gate]. A method brackets its
// native calls with Enter and Leave, so that a call after Close is an error and a call
// during Close finishes first. A child holds its parents: a parent that is closed early
// refuses new calls at once, and is destroyed when its last child is.
//
//	if !parent.gate.Enter() {
//		return nil, lifetime.ErrClosed
//	}
//	defer parent.gate.Leave()
//	native, err := ...
//	child.gate.Open("verbs.CQ", native.Destroy, &parent.gate)
package lifetime

import (
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
)

// ErrClosed is the cause to report when Enter refuses.
var ErrClosed = net.ErrClosed

// isOpen is set in Gate.state between Open and Close. The bits below it count callers.
const isOpen = 1 << 62

// A Gate guards one native handle. The zero Gate is closed.
type Gate struct {
	state   atomic.Int64
	holders atomic.Int32  // the owner until Close, and each live child
	left    chan struct{} // tells Close that the last caller has gone
	closing sync.Mutex
	kind    string
	destroy func() error
	parents []*Gate
}

// Open starts guarding a handle and counts it under kind. The caller must be inside
// each parent's gate, or have a live child of it. destroy runs once, with no caller
// inside and no child left; the parents are released after it, last first.
func (g *Gate) Open(kind string, destroy func() error, parents ...*Gate) {
	g.kind, g.destroy, g.parents = kind, destroy, slices.Clone(parents)
	for _, parent := range parents {
		parent.holders.Add(1)
	}
	count(kind, 1)
	g.holders.Store(1)
	g.state.Add(isOpen)
}

// Enter reports whether the handle is open, and if so keeps it open until Leave.
// Calls may nest. Whoever waits inside must be woken before Close is called.
func (g *Gate) Enter() bool {
	for {
		state := g.state.Load()
		if state&isOpen == 0 {
			return false
		}
		if g.state.CompareAndSwap(state, state+1) {
			return true
		}
	}
}

// Leave ends a successful Enter.
func (g *Gate) Leave() {
	if g.state.Add(-1) == 0 {
		close(g.left)
	}
}

// EnterAll enters every gate or none. Calling leave undoes it.
func EnterAll(gates ...*Gate) (leave func(), ok bool) {
	entered := 0
	leave = func() {
		for _, gate := range gates[:entered] {
			gate.Leave()
		}
	}
	for ; entered < len(gates); entered++ {
		if !gates[entered].Enter() {
			leave()
			return nil, false
		}
	}
	return leave, true
}

// Closed reports whether Enter refuses.
func (g *Gate) Closed() bool { return g.state.Load()&isOpen == 0 }

// Close refuses new callers, waits for those inside, and destroys the handle unless a
// child still holds it. Later calls wait for the first and return nil. It must not be
// called from inside the gate.
//
// A handle whose destroy fails stays counted and keeps its parents, since the device
// may still be using them.
func (g *Gate) Close() error {
	g.closing.Lock()
	defer g.closing.Unlock()
	if g.Closed() {
		return nil
	}
	g.left = make(chan struct{})
	if g.state.Add(-isOpen) != 0 {
		<-g.left
	}
	return g.release()
}

func (g *Gate) release() error {
	if g.holders.Add(-1) > 0 {
		return nil
	}
	if err := g.destroy(); err != nil {
		return err
	}
	count(g.kind, -1)
	var err error
	for _, parent := range slices.Backward(g.parents) {
		err = errors.Join(err, parent.release())
	}
	g.destroy, g.parents = nil, nil
	return err
}
