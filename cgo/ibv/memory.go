//go:build linux && cgo

package ibv

// #include "ibv.h"
import "C"

// AllocPD allocates a protection domain.
func (c Context) AllocPD() (pd PD, err error) {
	err = errno(C.weft_ibv_alloc_pd(C.uintptr_t(c), out(&pd)))
	return pd, err
}

// Destroy frees the domain.
func (pd PD) Destroy() error { return errno(C.weft_ibv_dealloc_pd(C.uintptr_t(pd))) }

// Register registers length bytes, which operations will know by the address iova. They
// begin at the address start or, if dmabuf is not negative, at that offset into it.
func (pd PD) Register(start uint64, length int, iova uint64, dmabuf int, access uint32) (m MR, keys Keys, err error) {
	err = errno(C.weft_ibv_reg(C.uintptr_t(pd), C.uint64_t(start), C.size_t(length), C.uint64_t(iova), C.int(dmabuf),
		C.uint(access), out(&m), (*C.uint32_t)(&keys.Local), (*C.uint32_t)(&keys.Remote)))
	return m, keys, err
}

// Destroy deregisters the region.
func (m MR) Destroy() error { return errno(C.weft_ibv_dereg(C.uintptr_t(m))) }

// AllocMW allocates a window of type 1 or 2.
func (pd PD) AllocMW(kind int) (w MW, key uint32, err error) {
	err = errno(C.weft_ibv_alloc_mw(C.uintptr_t(pd), C.int(kind), out(&w), (*C.uint32_t)(&key)))
	return w, key, err
}

// Destroy frees the window.
func (w MW) Destroy() error { return errno(C.weft_ibv_dealloc_mw(C.uintptr_t(w))) }

// Bind posts a signalled request to bind w, and returns its new key.
func (qp QP) Bind(w MW, b Binding) (uint32, error) {
	err := errno(C.weft_ibv_bind(C.uintptr_t(qp), C.uintptr_t(w), C.uint64_t(b.ID), C.uintptr_t(b.Region),
		C.uint64_t(b.Addr), C.uint64_t(b.Length), C.uint(b.Access), (*C.uint32_t)(&b.Key)))
	return b.Key, err
}
