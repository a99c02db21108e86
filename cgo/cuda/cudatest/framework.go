//go:build linux && cgo

package cudatest

import (
	"errors"
	"slices"
	"sync"
)

// copyKernel is copy(to, from, size), a byte to a thread.
const copyKernel = `
.version 7.0
.target sm_52
.address_size 64
.visible .entry copy(.param .u64 p_to, .param .u64 p_from, .param .u64 p_size) {
	.reg .pred past;
	.reg .u16 octet;
	.reg .u32 block, width, lane;
	.reg .u64 to, from, size, at;
	ld.param.u64 to, [p_to];
	ld.param.u64 from, [p_from];
	ld.param.u64 size, [p_size];
	mov.u32 block, %ctaid.x;
	mov.u32 width, %ntid.x;
	mov.u32 lane, %tid.x;
	mad.lo.u32 lane, block, width, lane;
	cvt.u64.u32 at, lane;
	setp.ge.u64 past, at, size;
	@past ret;
	add.u64 to, to, at;
	add.u64 from, from, at;
	ld.global.u8 octet, [from];
	st.global.u8 [to], octet;
	ret;
}`

const (
	// MaxKernelRead bounds one KernelRead.
	MaxKernelRead = 80 << 20
	// Granule is the unit in which AllocGrowing maps memory.
	Granule = 2 << 20
)

// A Framework works on the default stream of one GPU. Its methods are safe from any goroutine.
type Framework struct {
	device                           int32
	context, module, kernel, scratch uintptr

	mu   sync.Mutex // guards scratch and undo
	undo []func() error
}

// Open takes a reference to a GPU's primary context.
func Open(ordinal int) (*Framework, error) {
	f := &Framework{}
	if err := errors.Join(Call("cuInit", 0), Call("cuDeviceGet", &f.device, ordinal)); err != nil {
		return nil, err
	}
	if err := Call("cuDevicePrimaryCtxRetain", &f.context, f.device); err != nil {
		return nil, err
	}
	// All of this comes first, because it waits for other streams and would hide a late copy.
	err := errors.Join(f.call("cuModuleLoadData", &f.module, text(copyKernel)),
		f.call("cuModuleGetFunction", &f.kernel, f.module, text("copy")), f.call("cuMemAlloc_v2", &f.scratch, MaxKernelRead))
	f.later("cuModuleUnload", f.module)
	f.later("cuMemFree_v2", f.scratch)
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func (f *Framework) call(name string, arguments ...any) error {
	return call(f.context, name, arguments)
}

func (f *Framework) later(name string, arguments ...any) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.undo = append(f.undo, func() error { return f.call(name, arguments...) })
}

// Close frees all that the framework has allocated. It fails if somebody else freed any of it.
func (f *Framework) Close() (err error) {
	for _, undo := range slices.Backward(f.undo) {
		err = errors.Join(err, undo())
	}
	return errors.Join(err, Call("cuDevicePrimaryCtxRelease_v2", f.device))
}

// Alloc allocates as cudaMalloc does.
func (f *Framework) Alloc(size int) (address uintptr, err error) {
	err = f.call("cuMemAlloc_v2", &address, size)
	f.later("cuMemFree_v2", address)
	return address, err
}

// AllocPooled allocates as cudaMallocAsync does.
func (f *Framework) AllocPooled(size int) (address uintptr, err error) {
	err = errors.Join(f.call("cuMemAllocAsync", &address, size, 0), f.Synchronize())
	f.later("cuMemFree_v2", address)
	return address, err
}

// AllocGrowing reserves a range of granules and maps the first of them one by one, as
// allocators with growing segments do.
func (f *Framework) AllocGrowing(reserved, mapped int) (address uintptr, err error) {
	const pinned, onDevice, readWrite = 1, 1, 3
	properties := [8]int32{0: pinned, 2: onDevice, 3: f.device}
	rights := [3]int32{onDevice, f.device, readWrite}
	err = f.call("cuMemAddressReserve", &address, reserved*Granule, 0, 0, 0)
	f.later("cuMemAddressFree", address, reserved*Granule)
	for i := range uintptr(mapped) {
		var handle uint64
		at := address + i*Granule
		err = errors.Join(err, f.call("cuMemCreate", &handle, Granule, &properties, 0), f.call("cuMemMap", at, Granule, 0, handle, 0),
			f.call("cuMemRelease", handle), f.call("cuMemSetAccess", at, Granule, &rights, 1))
		f.later("cuMemUnmap", at, Granule)
	}
	return address, err
}

// SyncsMemops reports whether the allocation at address has CU_POINTER_ATTRIBUTE_SYNC_MEMOPS.
func (f *Framework) SyncsMemops(address uintptr) (bool, error) {
	attribute, set := int32(6), uintptr(0)
	err := f.call("cuPointerGetAttributes", 1, &attribute, []*uintptr{&set}, address)
	return set != 0, err
}

// Lock page-locks host memory outside the Go heap until Close.
func (f *Framework) Lock(host []byte) error {
	defer f.later("cuMemHostUnregister", host)
	return f.call("cuMemHostRegister_v2", host, len(host), 0)
}

// Write copies to the GPU and waits for that.
func (f *Framework) Write(address uintptr, src []byte) error {
	return errors.Join(f.call("cuMemcpyHtoD_v2", address, src, len(src)), f.Synchronize())
}

// Read copies from the GPU.
func (f *Framework) Read(dst []byte, address uintptr) error {
	return f.call("cuMemcpyDtoH_v2", dst, address, len(dst))
}

// Launch starts a kernel that copies size bytes within the GPU.
func (f *Framework) Launch(to, from uintptr, size int) error {
	const width = 256
	length := uintptr(size)
	return f.call("cuLaunchKernel", f.kernel, (size+width-1)/width, 1, 1, width, 1, 1, 0, 0, []*uintptr{&to, &from, &length}, 0)
}

// Synchronize waits for the framework's own stream, and for no other.
func (f *Framework) Synchronize() error { return f.call("cuStreamSynchronize", 0) }

// KernelRead returns what a kernel that is launched now finds at address.
func (f *Framework) KernelRead(address uintptr, size int) ([]byte, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.Launch(f.scratch, address, size); err != nil {
		return nil, err
	}
	seen := make([]byte, size)
	return seen, f.Read(seen, f.scratch)
}
