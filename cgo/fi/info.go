//go:build linux && cgo

package fi

// #include "binding.h"
import "C"

import (
	"math"
	"runtime"
	"syscall"
	"unsafe"
)

// Providers lists the names of the providers that the library has loaded.
func Providers() ([]string, error) {
	var list *C.struct_fi_info
	if err := check(C.weft_fi_getinfo(C.FI_PROV_ATTR_ONLY, nil, &list)); err != nil {
		return nil, err
	}
	defer C.weft_fi_freeinfo(list)
	var names []string
	for info := list; info != nil; info = info.next {
		names = append(names, C.GoString(info.fabric_attr.prov_name))
	}
	return names, nil
}

// GetInfo is fi_getinfo. No match is syscall.ENODATA.
func GetInfo(want Attributes) ([]*Info, error) {
	hints := C.weft_fi_dupinfo(nil)
	if hints == nil {
		return nil, syscall.ENOMEM
	}
	defer C.weft_fi_freeinfo(hints)
	fillHints(hints, want)
	var list *C.struct_fi_info
	if err := check(C.weft_fi_getinfo(0, hints, &list)); err != nil {
		return nil, err
	}
	var found []*Info
	for list != nil {
		first := list
		list, first.next = first.next, nil
		found = append(found, adopt(first))
	}
	return found, nil
}

func fillHints(hints *C.struct_fi_info, want Attributes) {
	if want.Provider != "" {
		hints.fabric_attr.prov_name = C.CString(want.Provider)
	}
	hints.caps, hints.mode = C.uint64_t(want.Caps), C.uint64_t(want.Mode)
	hints.addr_format = C.uint32_t(want.AddressFormat)
	hints.ep_attr._type = uint32(want.Type)
	hints.tx_attr.msg_order, hints.rx_attr.msg_order = C.uint64_t(want.Order), C.uint64_t(want.Order)
	hints.tx_attr.op_flags = C.uint64_t(want.OpFlags)
	hints.domain_attr.mr_mode = C.int(want.MRMode)
	hints.domain_attr.threading = uint32(want.Threading)
	C.weft_fi_set_progress(hints, C.int(want.Progress))
	Overrides{Source: want.Source, Destination: want.Destination, TxSize: want.TxSize, RxSize: want.RxSize}.apply(hints)
}

func (o Overrides) apply(info *C.struct_fi_info) {
	if len(o.Source) > 0 {
		C.free(info.src_addr)
		info.src_addr, info.src_addrlen = C.CBytes(padded(o.Source)), C.size_t(len(o.Source))
	}
	if len(o.Destination) > 0 {
		C.free(info.dest_addr)
		info.dest_addr, info.dest_addrlen = C.CBytes(padded(o.Destination)), C.size_t(len(o.Destination))
	}
	if o.TxSize > 0 {
		info.tx_attr.size = C.size_t(o.TxSize)
	}
	if o.LowLatency {
		info.tx_attr.tclass = C.FI_TC_LOW_LATENCY
	}
	if o.RxSize > 0 {
		info.rx_attr.size = C.size_t(o.RxSize)
	}
}

// padded copies an address for calls that take no length and read as much as they expect.
func padded(address []byte) []byte {
	return append(address[:len(address):len(address)], make([]byte, MaxAddress)...)
}

// with calls use with a copy of i that has the overrides.
func (i *Info) with(o Overrides, use func(*C.struct_fi_info) C.int) error {
	info, err := i.copyWith(o)
	if err != nil {
		return err
	}
	defer C.weft_fi_freeinfo(info)
	return check(use(info))
}

func (i *Info) copyWith(o Overrides) (*C.struct_fi_info, error) {
	info := C.weft_fi_dupinfo(i.c())
	runtime.KeepAlive(i)
	if info == nil {
		return nil, syscall.ENOMEM
	}
	o.apply(info)
	return info, nil
}

func (i *Info) c() *C.struct_fi_info { return (*C.struct_fi_info)(i.native) }

func adopt(native *C.struct_fi_info) *Info {
	info := &Info{Attributes: attributes(native), native: unsafe.Pointer(native)}
	runtime.AddCleanup(info, func(native *C.struct_fi_info) { C.weft_fi_freeinfo(native) }, native)
	return info
}

func attributes(info *C.struct_fi_info) Attributes {
	fabric, domain, ep, tx, rx := info.fabric_attr, info.domain_attr, info.ep_attr, info.tx_attr, info.rx_attr
	a := Attributes{
		Provider:        C.GoString(fabric.prov_name),
		Fabric:          C.GoString(fabric.name),
		Domain:          C.GoString(domain.name),
		ProviderVersion: uint32(fabric.prov_version),
		Protocol:        uint32(ep.protocol),
		ProtocolVersion: uint32(ep.protocol_version),
		Type:            int(ep._type),
		Caps:            uint64(info.caps),
		Mode:            uint64(info.mode | tx.mode | rx.mode),
		Order:           uint64(tx.msg_order),
		OpFlags:         uint64(tx.op_flags),
		MRMode:          int(domain.mr_mode),
		Threading:       int(domain.threading),
		Progress:        int(C.weft_fi_progress(info)),
		AddressFormat:   uint32(info.addr_format),
		Source:          goBytes(info.src_addr, info.src_addrlen),
		Destination:     goBytes(info.dest_addr, info.dest_addrlen),
		TxSize:          size(tx.size),
		RxSize:          size(rx.size),
		MaxMessage:      size(ep.max_msg_size),
		InjectSize:      size(tx.inject_size),
		PrefixSize:      size(ep.msg_prefix_size),
		TxVector:        size(tx.iov_limit),
		RxVector:        size(rx.iov_limit),
		KeySize:         size(domain.mr_key_size),
		TagFormat:       uint64(ep.mem_tag_format),
		DataSize:        size(domain.cq_data_size),
	}
	if info.nic != nil && info.nic.link_attr != nil {
		a.LinkSpeed = uint64(info.nic.link_attr.speed)
	}
	return a
}

func size(n C.size_t) int { return int(min(n, math.MaxInt)) }

func goBytes(p unsafe.Pointer, n C.size_t) []byte {
	if p == nil || n == 0 {
		return nil
	}
	return C.GoBytes(p, C.int(n))
}
