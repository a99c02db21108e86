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
}

// Contents are those of a Region.
type Contents struct {
	Backing Backing
	Whole   Handle // to all of the region
}

// Region underlies mr.Region.
type Region struct{ contents Contents }

// Contents returns those of r.
func (r *Region) Contents() *Contents { return &r.contents }
