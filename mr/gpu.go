package mr

import "errors"

// AllocGPU makes a region of size zero bytes on the CUDA device ordinal.
func (t *Table) AllocGPU(ordinal, size int, access Access) (*Region, error) {
	return nil, errors.ErrUnsupported
}

// RegisterGPU makes a region of size bytes at a device pointer, which stay the caller's.
func (t *Table) RegisterGPU(pointer uintptr, size int, access Access) (*Region, error) {
	return nil, errors.ErrUnsupported
}
