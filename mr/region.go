package mr

import (
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// ErrClosed reports local use of a region that has been closed. It matches [net.ErrClosed].
var ErrClosed = fmt.Errorf("the region is closed: %w", net.ErrClosed)

// recallTimeout is how long Close lets a transfer finish before it ends that peer's connection.
const recallTimeout = 900 * time.Millisecond

// A Region is local memory that operations can use without a copy, and that peers
// can reach through its [Remote]. Its methods are safe from any goroutine.
type Region struct {
	table  *Table
	id     ID
	access Access
	memory Memory
	start  uintptr
	size   int
	free   func() error // gives the memory back; nil if it is the caller's

	holds   counter // local operations; the memory is freed when the last one leaves a closed region
	keyUses counter // device operations that carry one of the registrations' keys
	devices atomic.Pointer[[]deviceKeys]

	mu        sync.Mutex // guards borrowers and changes to devices
	borrowers map[Borrower]struct{}
	revoked   bool
	changed   chan struct{} // wakes revoke

	revokeOnce, closeOnce sync.Once
}

// Bytes returns the region's memory: nil for a GPU's, and after Close. Memory from
// Alloc must not be touched once Close has been called.
func (r *Region) Bytes() []byte {
	if r.holds.closed() {
		return nil
	}
	return r.memory.Host
}

// Len returns the size of the region in bytes.
func (r *Region) Len() int { return r.size }

// Access returns the rights that peers have.
func (r *Region) Access() Access { return r.access }

// Memory describes what the region covers. It does not keep that memory alive.
func (r *Region) Memory() Memory { return r.memory }

// Span returns the whole region.
func (r *Region) Span() Span { return Span{r, 0, r.size} }

// Remote returns the handle that grants the region's rights to all of it.
func (r *Region) Remote() Remote {
	return Remote{owner: r.table.owner, region: r.id, length: r.size, access: r.access}
}

// Contains reports whether all of p lies in the region.
func (r *Region) Contains(p []byte) bool {
	offset := address(p) - r.start
	return offset < uintptr(r.size) && len(p) <= r.size-int(offset)
}

// Registered reports whether the memory came from Register, so that it stays valid after Close.
func (r *Region) Registered() bool { return r.free == nil }

// Hold keeps the memory from being freed until Release, for a local operation.
// It reports false if the region is closed.
func (r *Region) Hold() bool { return r.holds.enter() }

// Release ends a successful Hold.
func (r *Region) Release() {
	if r.holds.leave() {
		_ = r.freeMemory() // Close has returned, so nobody is left to tell
	}
}

// Close revokes every handle to the region: once it returns, no peer reads or writes
// the memory. A connection that is stalled in mid-transfer for about a second is ended
// for that. Memory from Alloc is freed as soon as local operations on it have ended.
// Close is idempotent.
func (r *Region) Close() error {
	var err error
	r.closeOnce.Do(func() {
		err = r.revoke()
		if r.holds.close() {
			err = errors.Join(err, r.freeMemory())
		}
	})
	return err
}

func (r *Region) freeMemory() error {
	if r.free == nil {
		return nil
	}
	return r.free()
}

// counter counts users of something that can be closed, and picks out the last one.
type counter struct{ state atomic.Int64 }

const closedBit = 1 << 62

func (c *counter) enter() bool {
	for {
		state := c.state.Load()
		if state&closedBit != 0 {
			return false
		}
		if c.state.CompareAndSwap(state, state+1) {
			return true
		}
	}
}

// leave reports whether the caller was the last user of a closed counter.
func (c *counter) leave() bool { return c.state.Add(-1) == closedBit }

// close reports whether no user was left.
func (c *counter) close() bool { return c.state.Or(closedBit) == 0 }

func (c *counter) closed() bool { return c.state.Load()&closedBit != 0 }

func (c *counter) idle() bool { return c.state.Load()&^closedBit == 0 }
