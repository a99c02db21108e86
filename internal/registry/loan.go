package registry

import (
	"maps"
	"slices"
	"time"

	"github.com/weft/weft/mr"
)

// A Borrower is a connection that lets its peer reach a region, from [Table.Borrow]
// until [Region.Return]. Its methods are called with no lock held.
type Borrower interface {
	// Recall asks it to start nothing new on the region and to return it soon.
	Recall(ID)
	// Evict ends the connection, so that its peer has no access once Evict returns.
	Evict()
}

// Return ends b's loan.
func (r *Region) Return(b Borrower) {
	r.mu.Lock()
	delete(r.borrowers, b)
	r.mu.Unlock()
	r.notify()
}

func (r *Region) lend(b Borrower) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.revoked {
		return false
	}
	if r.borrowers == nil {
		r.borrowers = map[Borrower]struct{}{}
	}
	r.borrowers[b] = struct{}{}
	return true
}

func (r *Region) notify() {
	select {
	case r.changed <- struct{}{}:
	default:
	}
}

// revoke takes the region away from peers and devices, and leaves its memory alone.
func (r *Region) revoke() (err error) {
	r.revokeOnce.Do(func() {
		r.mu.Lock()
		r.revoked = true
		r.mu.Unlock()
		r.keyUses.close()
		for _, b := range r.borrowedBy() {
			b.Recall(r.id)
		}
		r.awaitIdle()
		for _, b := range r.borrowedBy() {
			b.Evict()
		}
		err = r.deregister(func(mr.Registrar) bool { return true })
		r.table.remove(r)
	})
	return err
}

func (r *Region) borrowedBy() []Borrower {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.borrowers))
}

func (r *Region) awaitIdle() {
	var timeout <-chan time.Time
	for len(r.borrowedBy()) > 0 || !r.keyUses.idle() {
		if timeout == nil {
			timeout = time.After(recallTimeout)
		}
		select {
		case <-r.changed:
		case <-timeout:
			return
		}
	}
}
