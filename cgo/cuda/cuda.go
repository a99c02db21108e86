//go:build linux && cgo && (amd64 || arm64 || ppc64le)

package cuda

// #cgo LDFLAGS: -ldl
// #cgo noescape weft_cuda_copy
// #cgo nocallback weft_cuda_copy
// #include <stdlib.h>
// #include "binding.h"
import "C"

import (
	"errors"
	"fmt"
	"unsafe"
)

func check(call string, result C.int) error {
	if result == 0 {
		return nil
	}
	return &Error{Call: call, Code: int(result), Text: C.GoString(C.weft_cuda_describe(result))}
}

func value(call string, v C.weft_cuda_value) (uintptr, error) {
	return uintptr(v.value), check(call, v.result)
}

// Load opens and initialises the driver, and returns the number of GPUs. It needs no
// context, and must not run concurrently or after a success.
func Load() (gpus int, err error) {
	if complaint := C.weft_cuda_load(); complaint != nil {
		defer C.free(unsafe.Pointer(complaint))
		return 0, fmt.Errorf("%s: %w", C.GoString(complaint), errors.ErrUnsupported)
	}
	if err := check("cuInit", C.weft_cuda_init()); err != nil {
		return 0, err
	}
	count, err := value("cuDeviceGetCount", C.weft_cuda_device_count())
	return int(count), err
}

// Retain takes a reference to a GPU's primary context. It needs no context.
func Retain(ordinal int) (Context, error) {
	device, err := value("cuDeviceGet", C.weft_cuda_device(C.int(ordinal)))
	if err != nil {
		return Context{}, err
	}
	handle, err := value("cuDevicePrimaryCtxRetain", C.weft_cuda_retain(C.int(device)))
	return Context{handle, int32(device)}, err
}

// Release ends the reference. It needs no context.
func (c Context) Release() error {
	return check("cuDevicePrimaryCtxRelease", C.weft_cuda_release(C.int(c.device)))
}

// Bind makes c the calling thread's context. The zero Context leaves it with none.
func (c Context) Bind() error {
	return check("cuCtxSetCurrent", C.weft_cuda_bind(C.uintptr_t(c.handle)))
}

// BusID returns the GPU's PCI address, or "" if the driver does not tell. It needs no context.
func (c Context) BusID() string {
	var text [32]C.char
	if C.weft_cuda_bus_id(C.int(c.device), &text[0], C.int(len(text)-1)) != 0 {
		return ""
	}
	return C.GoString(&text[0])
}

// Export returns a dmabuf descriptor for whole pages of GPU memory, which the caller
// closes, or -1 where the driver, the GPU or that memory allows none.
func (c Context) Export(address, size uintptr) int {
	return int(C.weft_cuda_export(C.int(c.device), C.uintptr_t(address), C.size_t(size)))
}

// Alloc returns size bytes of GPU memory with undefined contents.
func Alloc(size int) (uintptr, error) {
	return value("cuMemAlloc", C.weft_cuda_alloc(C.size_t(size)))
}

// Free frees what Alloc returned. It may wait for running kernels.
func Free(address uintptr) error {
	return check("cuMemFree", C.weft_cuda_free(C.uintptr_t(address)))
}

// Locate says what any address belongs to. It needs no context.
func Locate(address uintptr) (Allocation, error) {
	found := C.weft_cuda_locate(C.uintptr_t(address))
	if err := check("cuPointerGetAttributes", found.result); err != nil || !found.on_gpu {
		return Allocation{}, err
	}
	return Allocation{OnGPU: true, Ordinal: int(found.ordinal), Start: uintptr(found.start), Size: uintptr(found.size)}, nil
}

// SyncMemops makes cuMemcpy and its kin, on the allocation that address lies in, return only once their bytes
// have arrived. Memory from cuMemMap has no such setting.
func SyncMemops(address uintptr) error {
	return check("cuPointerSetAttribute", C.weft_cuda_sync_memops(C.uintptr_t(address)))
}

// MappingEnd returns the end of the block of GPU memory that is mapped at address.
func MappingEnd(address uintptr) (uintptr, error) {
	return value("cuMemGetAddressRange", C.weft_cuda_mapping_end(C.uintptr_t(address)))
}

// Lock page-locks host memory outside the Go heap, so that copies of it are asynchronous.
func Lock(address uintptr, size int) error {
	return check("cuMemHostRegister", C.weft_cuda_lock(C.uintptr_t(address), C.size_t(size)))
}

// Unlock ends a Lock. It may wait for running kernels.
func Unlock(address uintptr) error {
	return check("cuMemHostUnregister", C.weft_cuda_unlock(C.uintptr_t(address)))
}

// NewStream returns an idle stream.
func NewStream() (Stream, error) {
	handle, err := value("cuStreamCreate", C.weft_cuda_stream_create())
	return Stream{handle}, err
}

// Destroy frees the stream.
func (s Stream) Destroy() error {
	return check("cuStreamDestroy", C.weft_cuda_stream_destroy(C.uintptr_t(s.handle)))
}

// Wait blocks the thread until the stream is idle.
func (s Stream) Wait() error {
	return check("cuStreamSynchronize", C.weft_cuda_stream_wait(C.uintptr_t(s.handle)))
}

// Zero queues the clearing of GPU memory.
func (s Stream) Zero(address uintptr, size int) error {
	return check("cuMemsetD8Async", C.weft_cuda_zero(C.uintptr_t(s.handle), C.uintptr_t(address), C.size_t(size)))
}

// Copy queues at least one copy. With anyOrder they go as one batch where the driver has
// that call, and may overtake each other. After an error some may be running.
func (s Stream) Copy(c Copies, anyOrder bool) error {
	return check("cuMemcpyAsync", C.weft_cuda_copy(C.uintptr_t(s.handle), first(c.To), first(c.From), first(c.Size), C.size_t(len(c.Size)), C.bool(anyOrder)))
}

func first(words []uintptr) *C.uintptr_t { return (*C.uintptr_t)(unsafe.Pointer(&words[0])) }

// NewEvent returns an event whose Wait sleeps rather than spins.
func NewEvent() (Event, error) {
	handle, err := value("cuEventCreate", C.weft_cuda_event_create())
	return Event{handle}, err
}

// Destroy frees the event.
func (e Event) Destroy() error {
	return check("cuEventDestroy", C.weft_cuda_event_destroy(C.uintptr_t(e.handle)))
}

// Record moves the event to the end of what is queued on s.
func (e Event) Record(s Stream) error {
	return check("cuEventRecord", C.weft_cuda_event_record(C.uintptr_t(e.handle), C.uintptr_t(s.handle)))
}

// Passed reports whether everything before the event has finished.
func (e Event) Passed() (bool, error) {
	result := C.weft_cuda_event_query(C.uintptr_t(e.handle))
	if result == notReady {
		return false, nil
	}
	return result == 0, check("cuEventQuery", result)
}

// Wait blocks the thread until the event has passed.
func (e Event) Wait() error {
	return check("cuEventSynchronize", C.weft_cuda_event_wait(C.uintptr_t(e.handle)))
}
