package registry

import (
	"errors"
	"fmt"

	"github.com/weft/weft/internal/gpu"
	"github.com/weft/weft/mr"
)

// AllocGPU makes a region of size zero bytes on the CUDA device ordinal, in its primary
// context. Kernels reach it at Memory().GPU.Addr. Without a driver or a GPU the error
// matches errors.ErrUnsupported, and on a full GPU syscall.ENOMEM.
func (t *Table) AllocGPU(ordinal, size int, access mr.Access) (*Region, error) {
	m, err := gpu.Alloc(ordinal, size)
	if err != nil {
		return nil, fmt.Errorf("allocate %d bytes on GPU %d: %w", size, ordinal, err)
	}
	return t.addGPU(m, access)
}

// RegisterGPU makes a region of size bytes at a device pointer. They stay the caller's,
// and must stay allocated until the region is closed and local operations on it have
// ended. For a host pointer, or a range past its allocation, the error matches syscall.EINVAL.
func (t *Table) RegisterGPU(pointer uintptr, size int, access mr.Access) (*Region, error) {
	m, err := gpu.Wrap(pointer, size)
	if err != nil {
		return nil, fmt.Errorf("register %d bytes of GPU memory at %#x: %w", size, pointer, err)
	}
	return t.addGPU(m, access)
}

func (t *Table) addGPU(m *gpu.Memory, access mr.Access) (*Region, error) {
	described := &mr.GPUMemory{Ordinal: m.Ordinal, BusID: m.BusID(), Addr: m.Addr, Len: m.Len, DMABuf: -1}
	if len(t.devices) > 0 { // only a card has a use for the descriptor
		described.DMABuf, described.DMABufOffset = m.Export()
	}
	r, err := t.newRegion(mr.Memory{GPU: described}, access)
	if err != nil {
		return nil, errors.Join(err, m.Close())
	}
	r.free = m.Close
	return t.add(r)
}
