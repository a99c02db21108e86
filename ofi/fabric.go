package ofi

import (
	"github.com/weft/weft/cgo/fi"
	"github.com/weft/weft/internal/lifetime"
)

// A Fabric is one provider's view of one network.
type Fabric struct {
	gate   lifetime.Gate
	native fi.Fabric
	info   *Info
}

// OpenFabric opens the fabric that info describes.
func OpenFabric(info *Info) (*Fabric, error) {
	const op = "open fabric"
	if !info.discovered() {
		return nil, &Error{Op: op, Err: errUndiscovered}
	}
	native, err := fi.OpenFabric(info.native)
	if err != nil {
		return nil, info.wrap(op, err)
	}
	f := &Fabric{native: native, info: info}
	f.gate.Open("ofi.Fabric", native.Close)
	return f, nil
}

// Info returns what the fabric was opened from.
func (f *Fabric) Info() *Info { return f.info }

// Close frees the fabric once its domains, event queues and listeners are closed.
func (f *Fabric) Close() error { return f.info.wrap("close fabric", f.gate.Close()) }

// within runs an operation inside the gates, and names it in the error.
func (i *Info) within(op string, gates []*lifetime.Gate, run func() error) error {
	leave, ok := lifetime.EnterAll(gates...)
	if !ok {
		return i.wrap(op, ErrClosed)
	}
	defer leave()
	return i.wrap(op, run())
}

func gates(all ...*lifetime.Gate) []*lifetime.Gate { return all }

// opened returns object unless opening it failed.
func opened[T any](object *T, err error) (*T, error) {
	if err != nil {
		return nil, err
	}
	return object, nil
}
