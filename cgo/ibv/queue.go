//go:build linux && cgo

package ibv

/*
#cgo noescape weft_ibv_post_send
#cgo nocallback weft_ibv_post_send
#cgo noescape weft_ibv_post_recv
#cgo nocallback weft_ibv_post_recv
#cgo noescape weft_ibv_poll
#cgo nocallback weft_ibv_poll
#cgo nocallback weft_ibv_arm
#include "ibv.h"
*/
import "C"

import "unsafe"

// These fail to compile if a record's size differs between Go and C.
var (
	_ [SendSize]byte                  = [C.sizeof_struct_weft_send]byte{}
	_ [RecvSize]byte                  = [C.sizeof_struct_weft_recv]byte{}
	_ [CompletionSize]byte            = [C.sizeof_struct_ibv_wc]byte{}
	_ [unsafe.Sizeof(GIDEntry{})]byte = [C.sizeof_struct_ibv_gid_entry]byte{}
	_ [unsafe.Sizeof(QPCap{})]byte    = [C.sizeof_struct_ibv_qp_cap]byte{}
)

// CreateCQ creates a queue of at least depth entries, on a completion vector that it takes modulo
// their count. It returns the real depth and vector, and the channel's descriptor, which is non-blocking.
func (c Context) CreateCQ(depth, vector int) (cq CQ, granted, chosen, fd int, err error) {
	size, interrupt, channel := C.int(depth), C.int(vector), C.int(0)
	err = errno(C.weft_ibv_create_cq(C.uintptr_t(c), &size, &interrupt, out(&cq), &channel))
	return cq, int(size), int(interrupt), int(channel), err
}

// Destroy destroys the queue and its channel.
func (cq CQ) Destroy() error { return errno(C.weft_ibv_destroy_cq(C.uintptr_t(cq))) }

// Poll fills at most count completion records, with immediate data in host order.
func (cq CQ) Poll(records unsafe.Pointer, count int) (int, error) {
	n := C.weft_ibv_poll(C.uintptr_t(cq), (*C.struct_ibv_wc)(records), C.int(count))
	if n < 0 {
		return 0, errno(-n)
	}
	return int(n), nil
}

// Arm consumes and acknowledges the channel's events, and asks for another.
func (cq CQ) Arm() error { return errno(C.weft_ibv_arm(C.uintptr_t(cq))) }

// CreateQP creates a queue pair, and updates sizes to what the device granted.
func (pd PD) CreateQP(kind int, send, recv CQ, srq SRQ, sizes *QPCap) (qp QP, number uint32, err error) {
	err = errno(C.weft_ibv_create_qp(C.uintptr_t(pd), C.int(kind), C.uintptr_t(send), C.uintptr_t(recv), C.uintptr_t(srq),
		(*C.struct_ibv_qp_cap)(unsafe.Pointer(sizes)), out(&qp), (*C.uint32_t)(&number)))
	return qp, number, err
}

// Modify applies the attributes that mask selects.
func (qp QP) Modify(a QPAttr, mask int) error {
	attr := C.struct_ibv_qp_attr{
		qp_state:           uint32(a.State),
		path_mtu:           mtuCode(a.MTU),
		qkey:               C.uint32_t(a.QKey),
		rq_psn:             C.uint32_t(a.RecvPSN),
		sq_psn:             C.uint32_t(a.SendPSN),
		dest_qp_num:        C.uint32_t(a.PeerQP),
		qp_access_flags:    C.uint(a.Access),
		ah_attr:            a.Path.native(),
		max_rd_atomic:      C.uint8_t(a.ReadsOut),
		max_dest_rd_atomic: C.uint8_t(a.ReadsIn),
		min_rnr_timer:      C.uint8_t(a.MinRNRTimer),
		port_num:           C.uint8_t(a.Port),
		pkey_index:         C.uint16_t(a.PKeyIndex),
		timeout:            C.uint8_t(a.Timeout),
		retry_cnt:          C.uint8_t(a.Retries),
		rnr_retry:          C.uint8_t(a.RNRRetries),
	}
	return errno(C.weft_ibv_modify_qp(C.uintptr_t(qp), &attr, C.int(mask)))
}

// State asks the device for the queue pair's state.
func (qp QP) State() (int, error) {
	var state C.int
	err := errno(C.weft_ibv_qp_state(C.uintptr_t(qp), &state))
	return int(state), err
}

// Destroy destroys the queue pair.
func (qp QP) Destroy() error { return errno(C.weft_ibv_destroy_qp(C.uintptr_t(qp))) }

// PostSend posts count send records and returns how many were accepted. The destination
// is zero on a connected queue pair.
func (qp QP) PostSend(records unsafe.Pointer, count int, to Destination) (int, error) {
	p := C.weft_ibv_post_send(C.uintptr_t(qp), (*C.struct_weft_send)(records), C.int(count),
		C.uintptr_t(to.AH), C.uint32_t(to.QP), C.uint32_t(to.QKey))
	return int(p.count), errno(p.error)
}

// PostRecv posts count receive records and returns how many were accepted.
func (qp QP) PostRecv(records unsafe.Pointer, count int) (int, error) {
	p := C.weft_ibv_post_recv(C.uintptr_t(qp), 0, (*C.struct_weft_recv)(records), C.int(count))
	return int(p.count), errno(p.error)
}

// CreateSRQ creates a shared receive queue.
func (pd PD) CreateSRQ(depth, buffers int) (srq SRQ, err error) {
	err = errno(C.weft_ibv_create_srq(C.uintptr_t(pd), C.uint32_t(depth), C.uint32_t(buffers), out(&srq)))
	return srq, err
}

// PostRecv posts count receive records and returns how many were accepted.
func (srq SRQ) PostRecv(records unsafe.Pointer, count int) (int, error) {
	p := C.weft_ibv_post_recv(0, C.uintptr_t(srq), (*C.struct_weft_recv)(records), C.int(count))
	return int(p.count), errno(p.error)
}

// SetLimit asks for one event when fewer than limit receives are left.
func (srq SRQ) SetLimit(limit int) error {
	return errno(C.weft_ibv_limit_srq(C.uintptr_t(srq), C.uint32_t(limit)))
}

// Destroy destroys the queue.
func (srq SRQ) Destroy() error { return errno(C.weft_ibv_destroy_srq(C.uintptr_t(srq))) }

// CreateAH creates an address handle.
func (pd PD) CreateAH(path PathAttr) (ah AH, err error) {
	attr := path.native()
	err = errno(C.weft_ibv_create_ah(C.uintptr_t(pd), &attr, out(&ah)))
	return ah, err
}

// Destroy destroys the handle.
func (ah AH) Destroy() error { return errno(C.weft_ibv_destroy_ah(C.uintptr_t(ah))) }

func (p PathAttr) native() C.struct_ibv_ah_attr {
	attr := C.struct_ibv_ah_attr{dlid: C.uint16_t(p.LID), sl: C.uint8_t(p.ServiceLevel), port_num: C.uint8_t(p.Port)}
	if p.Global {
		attr.is_global = 1
		attr.grh.dgid = p.GID
		attr.grh.sgid_index = C.uint8_t(p.SourceGID)
		attr.grh.hop_limit = C.uint8_t(p.HopLimit)
		attr.grh.traffic_class = C.uint8_t(p.TrafficClass)
	}
	return attr
}
