//go:build linux && cgo

package fi

// #include "binding.h"
import "C"

import (
	"sync/atomic"
	"syscall"
	"unsafe"
)

// Register is fi_mr_regattr.
func (d Domain) Register(r Range, owner any) (Region, error) {
	native := C.struct_weft_fi_range{
		addr: C.uint64_t(r.Addr), len: C.uint64_t(r.Len), access: C.uint64_t(r.Access), key: C.uint64_t(r.Key),
		gpu: C.int32_t(r.GPU), dmabuf: C.int32_t(r.DMABuf), dmabuf_offset: C.uint64_t(r.DMABufOffset),
		watched: C.bool(r.Watched),
	}
	o, err := open(owner, func(mr **C.struct_fid_mr, context unsafe.Pointer) error {
		return check(C.weft_fi_register(d.domain(), &native, mr, context))
	})
	return Region{o}, err
}

func (r Region) mr() *C.struct_fid_mr { return (*C.struct_fid_mr)(r.fid) }

// Attach is fi_mr_bind to an endpoint and fi_mr_enable.
func (r Region) Attach(to Endpoint) error {
	if err := check(C.fi_mr_bind(r.mr(), to.c(), 0)); err != nil {
		return err
	}
	return check(C.fi_mr_enable(r.mr()))
}

// Keys returns the local descriptor and the remote key.
func (r Region) Keys() (desc, key uint64) {
	// A descriptor may be a small integer, which must never sit in a Go pointer.
	return uint64(*(*uintptr)(unsafe.Pointer(&r.mr().mem_desc))), uint64(r.mr().key)
}

// OpenCache is fi_open of "mr_cache".
func OpenCache() (Object, error) {
	return open(nil, func(cache **C.struct_fid, _ unsafe.Pointer) error { return check(C.weft_fi_open_cache(cache)) })
}

// NewMonitor allocates a monitor. Unless caching, it refuses to start, which makes
// providers run without their registration cache.
func NewMonitor(caching bool) (Monitor, error) {
	native := C.weft_fi_new_monitor(C.bool(caching))
	if native == nil {
		return Monitor{}, syscall.ENOMEM
	}
	return Monitor{unsafe.Pointer(native)}, nil
}

func (m Monitor) c() *C.struct_weft_fi_monitor { return (*C.struct_weft_fi_monitor)(m.native) }

// Import is fi_import_fid: it makes m the monitor of every later domain.
func (m Monitor) Import(cache Object) error {
	return check(C.fi_import_fid(cache.c(), (*C.struct_fid)(m.native), 0))
}

// Withdraw undoes a successful Import. No domain may be open.
func (m Monitor) Withdraw() error { return Object{fid: m.native}.Close() }

// Free releases a monitor that is not imported.
func (m Monitor) Free() { C.free(m.native) }

// Notify drops a range from the caches under an imported monitor.
func (m Monitor) Notify(addr, length uintptr) {
	C.weft_fi_notify(m.c(), C.uintptr_t(addr), C.size_t(length))
}

// Calls returns how often libfabric has called m.
func (m Monitor) Calls() MonitorCalls {
	load := func(n *C.uint64_t) uint64 { return atomic.LoadUint64((*uint64)(n)) }
	c := m.c()
	return MonitorCalls{load(&c.starts), load(&c.stops), load(&c.subscribes), load(&c.validations)}
}
