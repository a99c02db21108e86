package gpu

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/weft/weft/cgo/cuda"
)

// Memory is a range of one GPU's memory, which keeps that GPU in use until Close.
type Memory struct {
	Ordinal int
	Addr    uintptr
	Len     int

	device *device
	owned  bool
	dmabuf *os.File
}

// Alloc returns size zero bytes on a GPU.
func Alloc(ordinal, size int) (*Memory, error) {
	if size <= 0 {
		return nil, errors.New("the size must be positive")
	}
	d, err := open(ordinal)
	if err != nil {
		return nil, err
	}
	m := &Memory{Ordinal: ordinal, Len: size, device: d}
	err = d.do(func(stream cuda.Stream) (err error) {
		if m.Addr, err = cuda.Alloc(size); err != nil {
			return err
		}
		m.owned = true
		m.syncCopies()
		return errors.Join(stream.Zero(m.Addr, size), stream.Wait()) // peers must not read an earlier owner's data
	})
	if errors.Is(err, syscall.ENOMEM) {
		err = fmt.Errorf("%w; close some regions, or have the framework empty its cache", err)
	}
	if err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

// Wrap returns size bytes at a device pointer, which stay their owner's.
func Wrap(pointer uintptr, size int) (*Memory, error) {
	if size <= 0 {
		return nil, errors.New("the size must be positive")
	}
	if _, err := load(); err != nil {
		return nil, err
	}
	found, err := cuda.Locate(pointer)
	if err != nil {
		return nil, err
	}
	if !found.OnGPU {
		return nil, fmt.Errorf("it is not a device pointer, or has been freed; host memory goes to Register: %w", syscall.EINVAL)
	}
	if room := found.Start + found.Size - pointer; uintptr(size) > room {
		return nil, pastAllocation(room)
	}
	d, err := open(found.Ordinal)
	if err != nil {
		return nil, err
	}
	m := &Memory{Ordinal: found.Ordinal, Addr: pointer, Len: size, device: d}
	err = d.do(func(cuda.Stream) error {
		if err := m.checkMapped(); err != nil {
			return err
		}
		m.syncCopies()
		return nil
	})
	if err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

// syncCopies keeps the program's cudaMemcpy from returning while its bytes are still on their way, when a card
// or another stream would read the old ones. Memory that refuses is usable: its owner must wait for the stream.
func (m *Memory) syncCopies() { _ = cuda.SyncMemops(m.Addr) }

func pastAllocation(room uintptr) error {
	return fmt.Errorf("the range runs past its allocation, which ends after %d bytes: %w", room, syscall.EINVAL)
}

// checkMapped is for allocators that reserve a long range and map blocks into it as they grow.
func (m *Memory) checkMapped() error {
	for at := m.Addr; at < m.Addr+uintptr(m.Len); {
		end, err := cuda.MappingEnd(at)
		if err != nil || end <= at {
			return errors.Join(pastAllocation(at-m.Addr), err)
		}
		at = end
	}
	return nil
}

// BusID returns the PCI address of m's GPU, or "" if that is unknown.
func (m *Memory) BusID() string { return m.device.context.BusID() }

// Export returns a dmabuf descriptor that covers m from offset on and lasts until Close,
// or -1 where there can be none. It is called at most once.
func (m *Memory) Export() (fd int, offset uint64) {
	page := uintptr(os.Getpagesize())
	start, end := m.Addr&^(page-1), (m.Addr+uintptr(m.Len)+page-1)&^(page-1)
	_ = m.device.do(func(cuda.Stream) error {
		fd = m.device.context.Export(start, end-start)
		return nil
	})
	if fd < 0 {
		return -1, 0
	}
	m.dmabuf = os.NewFile(uintptr(fd), "dmabuf")
	return fd, uint64(m.Addr - start)
}

// Close frees memory from Alloc. It is called once, when no copy touches m.
func (m *Memory) Close() (err error) {
	if m.dmabuf != nil {
		err = m.dmabuf.Close()
	}
	if m.owned {
		err = errors.Join(err, m.device.do(func(cuda.Stream) error { return cuda.Free(m.Addr) }))
	}
	return errors.Join(err, m.device.close())
}
