//go:build linux && cgo

package fi

// #include "binding.h"
import "C"

import (
	"runtime"
	"syscall"
	"unsafe"

	pointer "github.com/mattn/go-pointer"
)

func check[T C.int | C.ssize_t](status T) error { return ErrorOf(min(int(status), 0)) }

// open makes an object whose context carries owner, which stays reachable until Close.
func open[T any](owner any, create func(native **T, context unsafe.Pointer) error) (Object, error) {
	token := pointer.Save(owner)
	var native *T
	if err := create(&native, token); err != nil {
		pointer.Unref(token)
		return Object{}, err
	}
	return Object{fid: unsafe.Pointer(native), token: token}, nil
}

func (o Object) c() *C.struct_fid { return (*C.struct_fid)(o.fid) }

// Owner returns the Go value in o's native context.
func (o Object) Owner() any { return pointer.Restore(o.c().context) }

// Close is fi_close. It releases the owner.
func (o Object) Close() error {
	if err := check(C.fi_close(o.c())); err != nil {
		return err
	}
	pointer.Unref(o.token)
	return nil
}

// OpenFabric is fi_fabric.
func OpenFabric(info *Info) (Fabric, error) {
	defer runtime.KeepAlive(info)
	o, err := open(nil, func(fabric **C.struct_fid_fabric, _ unsafe.Pointer) error {
		return check(C.weft_fi_fabric(info.c().fabric_attr, fabric))
	})
	return Fabric{o}, err
}

func (f Fabric) fabric() *C.struct_fid_fabric { return (*C.struct_fid_fabric)(f.fid) }

// OpenDomain is fi_domain.
func (f Fabric) OpenDomain(info *Info) (Domain, error) {
	defer runtime.KeepAlive(info)
	o, err := open(nil, func(domain **C.struct_fid_domain, _ unsafe.Pointer) error {
		return check(C.fi_domain(f.fabric(), info.c(), domain, nil))
	})
	return Domain{o}, err
}

func (d Domain) domain() *C.struct_fid_domain { return (*C.struct_fid_domain)(d.fid) }

// UseCXIDescriptors makes a domain of cxi take the descriptors of reads and writes, instead of
// mapping each buffer again. It must come before any endpoint.
func (d Domain) UseCXIDescriptors() error { return check(C.weft_fi_use_cxi_descriptors(d.c())) }

// OpenAV is fi_av_open, for about count peers.
func (d Domain) OpenAV(count int) (AV, error) {
	attr := C.struct_fi_av_attr{_type: C.FI_AV_TABLE, count: C.size_t(count)}
	o, err := open(nil, func(av **C.struct_fid_av, _ unsafe.Pointer) error {
		return check(C.fi_av_open(d.domain(), &attr, av, nil))
	})
	return AV{o}, err
}

func (a AV) av() *C.struct_fid_av { return (*C.struct_fid_av)(a.fid) }

// Insert is fi_av_insert of one address.
func (a AV) Insert(address []byte) (uint64, error) {
	var peer C.fi_addr_t
	inserted := C.fi_av_insert(a.av(), unsafe.Pointer(&padded(address)[0]), 1, &peer, 0, nil)
	if inserted == 0 {
		return 0, syscall.EADDRNOTAVAIL
	}
	return uint64(peer), check(inserted)
}

// Remove is fi_av_remove of one peer.
func (a AV) Remove(peer uint64) error {
	return check(C.fi_av_remove(a.av(), (*C.fi_addr_t)(&peer), 1, 0))
}
