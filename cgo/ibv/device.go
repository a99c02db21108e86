//go:build linux && cgo

package ibv

// #cgo CFLAGS: -O2 -Wall
// #cgo LDFLAGS: -ldl
// #include "ibv.h"
import "C"

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"runtime"
	"syscall"
	"unsafe"

	"github.com/weft/weft/internal/lazy"
)

var (
	load = lazy.Do(func() error {
		return loadWith(func() *C.char { return C.weft_ibv_load() }, "libibverbs1 and ibverbs-providers")
	})
	loadCM = lazy.Do(func() error {
		return loadWith(func() *C.char { return C.weft_cm_load() }, "librdmacm1")
	})
)

// Load loads libibverbs, once. Its error matches errors.ErrUnsupported.
func Load() error { return load() }

// LoadCM loads libibverbs and librdmacm, once. Its error matches errors.ErrUnsupported.
func LoadCM() error {
	if err := load(); err != nil {
		return err
	}
	return loadCM()
}

func loadWith(open func() *C.char, packages string) error {
	runtime.LockOSThread() // the loader's message belongs to the thread
	defer runtime.UnlockOSThread()
	if message := open(); message != nil {
		return fmt.Errorf("%s (install rdma-core 34 or later; on Debian, %s): %w", C.GoString(message), packages, errors.ErrUnsupported)
	}
	return nil
}

func errno(code C.int) error {
	if code == 0 {
		return nil
	}
	return syscall.Errno(code)
}

// out lets C store a handle.
func out[H ~uintptr](handle *H) *C.uintptr_t { return (*C.uintptr_t)(unsafe.Pointer(handle)) }

func eachDevice(visit func(name string, device *C.struct_ibv_device)) error {
	var list **C.struct_ibv_device
	var count C.int
	if err := errno(C.weft_ibv_list(&list, &count)); err != nil {
		return err
	}
	defer C.weft_ibv_free_list(list)
	for _, device := range unsafe.Slice(list, count) {
		visit(C.GoString(&device.name[0]), device)
	}
	return nil
}

// DeviceNames lists the devices. The error is ENOSYS where the kernel has no RDMA support.
func DeviceNames() (names []string, err error) {
	err = eachDevice(func(name string, _ *C.struct_ibv_device) { names = append(names, name) })
	return names, err
}

// Open opens the named device. The error is ENODEV if there is none.
func Open(name string) (c Context, err error) {
	code := C.int(syscall.ENODEV)
	err = eachDevice(func(found string, device *C.struct_ibv_device) {
		if found == name {
			code = C.weft_ibv_open(device, out(&c))
		}
	})
	if err != nil {
		return 0, err
	}
	return c, errno(code)
}

// Close closes the device.
func (c Context) Close() error { return errno(C.weft_ibv_close(C.uintptr_t(c))) }

// Query returns the device's attributes.
func (c Context) Query() (DeviceAttr, error) {
	const onDemandOps = C.IBV_ODP_SUPPORT_SEND | C.IBV_ODP_SUPPORT_RECV | C.IBV_ODP_SUPPORT_WRITE | C.IBV_ODP_SUPPORT_READ
	var device C.struct_ibv_device
	var extended C.struct_ibv_device_attr_ex
	if err := errno(C.weft_ibv_query_device(C.uintptr_t(c), &device, &extended)); err != nil {
		return DeviceAttr{}, err
	}
	a, paging := &extended.orig_attr, &extended.odp_caps
	return DeviceAttr{
		Firmware:       C.GoString(&a.fw_ver[0]),
		SysfsPath:      C.GoString(&device.ibdev_path[0]),
		GUID:           binary.BigEndian.Uint64((*[8]byte)(unsafe.Pointer(&a.node_guid))[:]),
		IWARP:          device.transport_type == C.IBV_TRANSPORT_IWARP,
		Ports:          int(a.phys_port_cnt),
		MaxRegionSize:  uint64(a.max_mr_size),
		MaxQPs:         int(a.max_qp),
		MaxQueueDepth:  int(a.max_qp_wr),
		MaxBuffers:     int(a.max_sge),
		MaxReadBuffers: int(a.max_sge_rd),
		MaxCQDepth:     int(a.max_cqe),
		MaxSRQs:        int(a.max_srq),
		MaxReadsOut:    int(a.max_qp_init_rd_atom),
		MaxReadsIn:     int(a.max_qp_rd_atom),
		Atomics:        int(a.atomic_cap),
		Windows1:       a.device_cap_flags&C.IBV_DEVICE_MEM_WINDOW != 0,
		Windows2:       a.device_cap_flags&(C.IBV_DEVICE_MEM_WINDOW_TYPE_2A|C.IBV_DEVICE_MEM_WINDOW_TYPE_2B) != 0,
		OnDemand:       paging.general_caps&C.IBV_ODP_SUPPORT != 0 && paging.per_transport_caps.rc_odp_caps&onDemandOps == onDemandOps,
	}, nil
}

// QueryPort returns the attributes of a port, counted from 1.
func (c Context) QueryPort(port int) (PortAttr, error) {
	var a C.struct_ibv_port_attr
	err := errno(C.weft_ibv_query_port(C.uintptr_t(c), C.uint8_t(port), &a))
	return PortAttr{
		Active:      a.state == C.IBV_PORT_ACTIVE,
		Ethernet:    a.link_layer == C.IBV_LINK_LAYER_ETHERNET,
		GRHRequired: a.flags&C.IBV_QPF_GRH_REQUIRED != 0,
		MTU:         128 << a.active_mtu,
		LID:         uint16(a.lid),
		MaxMessage:  uint32(a.max_msg_sz),
		GIDs:        int(a.gid_tbl_len),
	}, err
}

func mtuCode(bytes int) uint32 { return uint32(bits.Len(uint(bytes) >> 8)) }

// QueryGIDs returns the valid entries of every port, whose tables hold capacity in all.
func (c Context) QueryGIDs(capacity int) ([]GIDEntry, error) {
	if capacity == 0 {
		return nil, nil
	}
	entries, count := make([]GIDEntry, capacity), C.int(capacity)
	if err := errno(C.weft_ibv_query_gids(C.uintptr_t(c), (*C.struct_ibv_gid_entry)(unsafe.Pointer(&entries[0])), &count)); err != nil {
		return nil, err
	}
	return entries[:count], nil
}

// EventFD returns the descriptor that is readable while NextEvent has something.
func (c Context) EventFD() int { return int(C.weft_ibv_async_fd(C.uintptr_t(c))) }

// NextEvent takes one event. The error is EAGAIN if there is none.
func (c Context) NextEvent() (event AsyncEvent, err error) {
	var kind C.int
	err = errno(C.weft_ibv_next_event(C.uintptr_t(c), &kind, out(&event.Element)))
	event.Type = int(kind)
	return event, err
}
