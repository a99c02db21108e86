// Package opaque holds what is inside an mr.Region and an mr.Remote. Those are defined over the
// types here, so packages mr and registry reach the contents by a conversion, and programs cannot.
package opaque

// A Handle is the content of a Remote.
type Handle struct {
	Owner, Region  uint64
	Offset, Length int
	Access         uint8
}

// Remote underlies mr.Remote.
type Remote struct{ handle Handle }

// NewRemote wraps h.
func NewRemote(h Handle) Remote { return Remote{h} }

// Handle returns the content of r.
func (r *Remote) Handle() *Handle { return &r.handle }

// A Backing is the registry's region, as far as package mr needs it.
type Backing interface {
	Bytes() []byte
	Close() error
	// NewPart gives a range, which the caller has checked, a handle of its own.
	NewPart(offset, length int) Part
	// Populate says that the first size bytes are about to be used.
	Populate(size int)
}

// A Part is a range of a region whose handle can be revoked alone.
type Part interface {
	// Handle returns the one to all of the part.
	Handle() Handle
	// Revoke ends that handle without waiting for any peer, and reports whether none can reach
	// the memory any more. If one can, onIdle is called when that ends, under a connection's lock.
	Revoke(onIdle func()) (idle bool)
}

// Contents are those of a Region.
type Contents struct {
	Backing Backing
	Whole   Handle // to all of the region
	// HandleOf is set by the pool that owns the region, and then makes every handle to it.
	HandleOf func(loan uint64, offset, length int) Handle
}

// Region underlies mr.Region.
type Region struct{ contents Contents }

// Contents returns those of r.
func (r *Region) Contents() *Contents { return &r.contents }
