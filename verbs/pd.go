package verbs

import (
	"github.com/weft/weft/cgo/ibv"
	"github.com/weft/weft/internal/lifetime"
)

// A PD is a protection domain: its queue pairs, and their peers, reach only its regions.
// It is an [mr.Registrar].
type PD struct {
	gate   lifetime.Gate
	native ibv.PD
	device *Device
}

// NewPD allocates a protection domain.
func (d *Device) NewPD() (*PD, error) {
	const op = "allocate a protection domain"
	if !d.gate.Enter() {
		return nil, d.closed(op)
	}
	defer d.gate.Leave()
	native, err := d.native.AllocPD()
	if err != nil {
		return nil, d.fail(op, err)
	}
	pd := &PD{native: native, device: d}
	pd.gate.Open("verbs.PD", native.Destroy, &d.gate)
	return pd, nil
}

// Close frees the domain once everything made from it is closed.
func (pd *PD) Close() error { return pd.device.fail("free a protection domain", pd.gate.Close()) }
