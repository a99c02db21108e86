package driver

import (
	"unsafe"

	"github.com/weft/weft/internal/registry"
)

// A Buffer is local memory of either kind, host or GPU. The zero Buffer is empty.
// Only a [Transfer] ever hands GPU memory to a link.
type Buffer struct {
	start unsafe.Pointer
	size  int
	// Region covers the buffer, or is nil. It may belong to any table, and may get closed;
	// the memory stays valid regardless.
	Region *registry.Region
}

// Host returns the buffer for p, which lies in region if that is not nil.
func Host(p []byte, region *registry.Region) Buffer {
	if len(p) == 0 {
		return Buffer{}
	}
	return Buffer{unsafe.Pointer(unsafe.SliceData(p)), len(p), region}
}

// Whole returns the buffer for all of region.
func Whole(region *registry.Region) Buffer {
	memory := region.Memory()
	if memory.GPU == nil {
		return Host(memory.Host, region)
	}
	// A device pointer lies outside the Go heap, and is never followed.
	return Buffer{*(*unsafe.Pointer)(unsafe.Pointer(&memory.GPU.Addr)), memory.GPU.Len, region}
}

// Len returns the size in bytes.
func (b Buffer) Len() int { return b.size }

// Addr returns the address of the first byte. The Buffer must be kept reachable while it is in use.
func (b Buffer) Addr() uintptr { return uintptr(b.start) }

// OnGPU reports whether the CPU cannot touch b.
func (b Buffer) OnGPU() bool { return b.Region != nil && b.Region.Memory().GPU != nil }

// Bytes returns a buffer that is not on a GPU.
func (b Buffer) Bytes() []byte { return unsafe.Slice((*byte)(b.start), b.size) }

// Slice returns length bytes at offset, which the caller has checked.
func (b Buffer) Slice(offset, length int) Buffer {
	if length == 0 { // a pointer past the end would keep the wrong object alive
		return Buffer{}
	}
	return Buffer{unsafe.Add(b.start, offset), length, b.Region}
}
