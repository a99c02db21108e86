//go:build linux && cgo

package ibv

// #include "ibv.h"
import "C"

import (
	"encoding/binary"
	"net/netip"
	"strconv"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/sysinfo"
)

// CreateID creates an identifier for reliable connections, and returns its channel's
// descriptor, which is non-blocking.
func CreateID() (id ID, fd int, err error) {
	var channel C.int
	err = errno(C.weft_cm_create(out(&id), &channel))
	return id, int(channel), err
}

// Detach moves the identifier of a request from its listener's channel to one of its own.
func (id ID) Detach() (fd int, err error) {
	var channel C.int
	err = errno(C.weft_cm_detach(C.uintptr_t(id), &channel))
	return int(channel), err
}

// Destroy destroys the identifier and its channel.
func (id ID) Destroy() error { return errno(C.weft_cm_destroy(C.uintptr_t(id))) }

// Listen binds the identifier and listens.
func (id ID) Listen(addr netip.AddrPort, backlog int) error {
	return errno(C.weft_cm_listen(C.uintptr_t(id), toSockaddr(addr), C.int(backlog)))
}

// ResolveAddr starts finding the device that reaches remote. local may be invalid.
func (id ID) ResolveAddr(local, remote netip.AddrPort, timeout time.Duration) error {
	return errno(C.weft_cm_resolve_addr(C.uintptr_t(id), toSockaddr(local), toSockaddr(remote), C.int(timeout.Milliseconds())))
}

// ResolveRoute starts finding the path.
func (id ID) ResolveRoute(timeout time.Duration) error {
	return errno(C.weft_cm_resolve_route(C.uintptr_t(id), C.int(timeout.Milliseconds())))
}

// MoveQP moves qp to a state with the attributes that the connection calls for. reads
// limits inward reads for StateReadyToReceive and outward ones for StateReadyToSend.
func (id ID) MoveQP(qp QP, state int, reads uint8) error {
	return errno(C.weft_cm_move_qp(C.uintptr_t(id), C.uintptr_t(qp), C.int(state), C.uint8_t(reads)))
}

// Connect sends a connection request.
func (id ID) Connect(p ConnParam) error { return id.offer(0, p) }

// Accept answers a connection request.
func (id ID) Accept(p ConnParam) error { return id.offer(1, p) }

func (id ID) offer(accept C.int, p ConnParam) error {
	param := C.struct_rdma_conn_param{
		private_data_len:    C.uint8_t(len(p.Data)),
		responder_resources: C.uint8_t(p.ReadsIn),
		initiator_depth:     C.uint8_t(p.ReadsOut),
		retry_count:         C.uint8_t(p.Retries),
		rnr_retry_count:     C.uint8_t(p.RNRRetries),
		qp_num:              C.uint32_t(p.QP),
	}
	if p.SRQ {
		param.srq = 1
	}
	return errno(C.weft_cm_offer(C.uintptr_t(id), accept, &param, chars(p.Data)))
}

// Establish completes a connection after CMConnectResponse.
func (id ID) Establish() error { return errno(C.weft_cm_establish(C.uintptr_t(id))) }

// Reject refuses a connection request.
func (id ID) Reject(data []byte) error {
	return errno(C.weft_cm_reject(C.uintptr_t(id), chars(data), C.uint8_t(len(data))))
}

// Disconnect ends the connection, or answers the peer's wish to.
func (id ID) Disconnect() error { return errno(C.weft_cm_disconnect(C.uintptr_t(id))) }

// NextEvent takes one event. The error is EAGAIN if there is none.
func (id ID) NextEvent() (CMEvent, error) {
	var e C.struct_weft_cm_event
	err := errno(C.weft_cm_next_event(C.uintptr_t(id), &e))
	return CMEvent{
		Type: int(e._type), Status: int(e.status), Request: ID(e.request),
		Data:     C.GoBytes(unsafe.Pointer(&e.data), C.int(e.data_len)),
		ReadsOut: uint8(e.reads_out), ReadsIn: uint8(e.reads_in),
	}, err
}

// Query says where the identifier is bound.
func (id ID) Query() IDAttr {
	var port C.int
	var local, remote C.struct_sockaddr_in6
	device := C.GoString(C.weft_cm_query(C.uintptr_t(id), &port, &local, &remote))
	return IDAttr{Device: device, Port: int(port), Local: fromSockaddr(&local), Remote: fromSockaddr(&remote)}
}

func chars(p []byte) *C.char { return (*C.char)(unsafe.Pointer(unsafe.SliceData(p))) }

// toSockaddr uses the larger structure for both families. It is zero for an invalid address.
func toSockaddr(addr netip.AddrPort) *C.struct_sockaddr_in6 {
	raw := new(unix.RawSockaddrInet6)
	binary.BigEndian.PutUint16((*[2]byte)(unsafe.Pointer(&raw.Port))[:], addr.Port())
	switch ip := addr.Addr().Unmap(); {
	case ip.Is4():
		raw.Family = unix.AF_INET
		(*unix.RawSockaddrInet4)(unsafe.Pointer(raw)).Addr = ip.As4()
	case ip.Is6():
		raw.Family, raw.Addr, raw.Scope_id = unix.AF_INET6, ip.As16(), sysinfo.ZoneIndex(ip.Zone())
	}
	return (*C.struct_sockaddr_in6)(unsafe.Pointer(raw))
}

func fromSockaddr(addr *C.struct_sockaddr_in6) netip.AddrPort {
	raw := (*unix.RawSockaddrInet6)(unsafe.Pointer(addr))
	port := binary.BigEndian.Uint16((*[2]byte)(unsafe.Pointer(&raw.Port))[:])
	switch raw.Family {
	case unix.AF_INET:
		return netip.AddrPortFrom(netip.AddrFrom4((*unix.RawSockaddrInet4)(unsafe.Pointer(raw)).Addr), port)
	case unix.AF_INET6:
		ip := netip.AddrFrom16(raw.Addr)
		if ip.IsLinkLocalUnicast() {
			ip = ip.WithZone(strconv.Itoa(int(raw.Scope_id)))
		}
		return netip.AddrPortFrom(ip, port)
	}
	return netip.AddrPort{}
}
