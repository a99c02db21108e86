package verbs

import (
	"errors"
	"syscall"

	"github.com/weft/weft/cgo/ibv"
	"github.com/weft/weft/internal/lifetime"
	"github.com/weft/weft/mr"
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

// RegisterMemory implements [mr.Registrar]. GPU memory needs a dmabuf. A read-only
// mapping is registered as [ReadOnly], unless access would let peers change it.
func (pd *PD) RegisterMemory(m mr.Memory, access mr.Access) (mr.Registration, error) {
	var region *Region
	var err error
	switch gpu := m.GPU; {
	case gpu == nil:
		region, err = pd.Register(m.Host, access)
		if errors.Is(err, syscall.EFAULT) && mr.RemoteRead.Allows(access) {
			region, err = pd.Register(m.Host, access, ReadOnly)
		}
	case gpu.DMABuf < 0:
		err = pd.device.failHint("register GPU memory", errors.ErrUnsupported, "the GPU's driver exports no dmabuf")
	default:
		region, err = pd.RegisterDMABuf(DMABuf{FD: gpu.DMABuf, Offset: gpu.DMABufOffset, Len: gpu.Len, Addr: uint64(gpu.Addr)}, access)
	}
	if err != nil {
		return nil, err
	}
	return region, nil
}

// Close frees the domain once everything made from it is closed.
func (pd *PD) Close() error { return pd.device.fail("free a protection domain", pd.gate.Close()) }
