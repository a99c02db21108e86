//go:build linux && cgo

package fi

/*
#cgo noescape fi_eq_read
#cgo nocallback fi_eq_read
#include "binding.h"
*/
import "C"

import (
	"bytes"
	"syscall"
	"unsafe"
)

func waitObject(descriptor bool) uint32 {
	if descriptor {
		return C.FI_WAIT_FD
	}
	return C.FI_WAIT_NONE
}

// Descriptor returns the wait descriptor of a queue or counter that was opened with one.
func (o Object) Descriptor() (int, error) {
	var fd C.int
	err := check(C.fi_control(o.c(), C.FI_GETWAIT, unsafe.Pointer(&fd)))
	return int(fd), err
}

// TryWait is fi_trywait on a queue or counter that has a wait descriptor.
func (f Fabric) TryWait(queue Object) error {
	return check(C.weft_fi_trywait(C.uintptr_t(f.ID()), C.uintptr_t(queue.ID())))
}

// OpenCQ is fi_cq_open. Completions carry tags and sources if caps has Tagged and Source.
func (d Domain) OpenCQ(size int, caps uint64, descriptor bool, owner any) (CQ, error) {
	q := CQ{tagged: caps&Tagged != 0, sources: caps&Source != 0}
	attr := C.struct_fi_cq_attr{size: C.size_t(size), format: C.FI_CQ_FORMAT_DATA, wait_obj: waitObject(descriptor)}
	if q.tagged {
		attr.format = C.FI_CQ_FORMAT_TAGGED
	}
	var err error
	q.Object, err = open(owner, func(cq **C.struct_fid_cq, context unsafe.Pointer) error {
		return check(C.fi_cq_open(d.domain(), &attr, cq, context))
	})
	return q, err
}

// Poll drives progress and reads up to MaxCompletions successes, or one failure.
// empty reports that the queue had nothing. out escapes, as the slices of Post do.
func (q *CQ) Poll(out []Completion) (n int, empty bool, err error) {
	status := C.weft_fi_poll(C.uintptr_t(q.ID()), (*C.struct_weft_fi_completion)(unsafe.Pointer(unsafe.SliceData(out))),
		C.int(min(len(out), MaxCompletions)), C.bool(q.tagged), C.bool(q.sources))
	if status == -C.FI_EAGAIN {
		return 0, true, nil
	}
	return max(int(status), 0), false, check(status)
}

// Explain is fi_cq_strerror of a Completion's ProviderErrno.
func (q *CQ) Explain(number int32) string {
	return C.GoString(C.fi_cq_strerror((*C.struct_fid_cq)(q.fid), C.int(number), nil, nil, 0))
}

// NewContexts allocates n contexts.
func NewContexts(n int) (Contexts, error) {
	base := C.calloc(C.size_t(n), contextSize)
	if base == nil {
		return Contexts{}, syscall.ENOMEM
	}
	return Contexts{base, uint64(n)}, nil
}

// Free releases contexts that no provider holds any more.
func (c Contexts) Free() { C.free(c.base) }

// OpenEQ is fi_eq_open.
func (f Fabric) OpenEQ(size int, descriptor bool, owner any) (EQ, error) {
	attr := C.struct_fi_eq_attr{size: C.size_t(size), wait_obj: waitObject(descriptor)}
	o, err := open(owner, func(eq **C.struct_fid_eq, context unsafe.Pointer) error {
		return check(C.fi_eq_open(f.fabric(), &attr, eq, context))
	})
	return EQ{o}, err
}

func (q EQ) eq() *C.struct_fid_eq { return (*C.struct_fid_eq)(q.fid) }

// Read returns the next event or failure. An empty queue is syscall.EAGAIN.
func (q EQ) Read() (Event, error) {
	var kind C.uint32_t
	var entry struct { // fi_eq_cm_entry, with room for any provider's connection data
		object, info uintptr
		data         [1024]byte
	}
	n := C.fi_eq_read(q.eq(), &kind, unsafe.Pointer(&entry), C.size_t(unsafe.Sizeof(entry)), 0)
	if n == -C.FI_EAVAIL {
		return q.readFailure()
	}
	if n < 0 {
		return Event{}, check(n)
	}
	event := Event{Kind: int(kind), Object: entry.object}
	if length := int(n) - int(unsafe.Offsetof(entry.data)); length > 0 {
		event.Data = bytes.Clone(entry.data[:length])
	}
	if kind == C.FI_CONNREQ {
		event.Info = adopt(*(**C.struct_fi_info)(unsafe.Pointer(&entry.info)))
	}
	return event, nil
}

func (q EQ) readFailure() (Event, error) {
	var entry C.struct_fi_eq_err_entry
	if err := check(C.fi_eq_readerr(q.eq(), &entry, 0)); err != nil {
		return Event{}, err
	}
	return Event{
		Object: uintptr(unsafe.Pointer(entry.fid)),
		Data:   goBytes(entry.err_data, entry.err_data_size),
		Err:    ErrorOf(int(entry.err)),
	}, nil
}

// OpenCounter is fi_cntr_open.
func (d Domain) OpenCounter(descriptor bool, owner any) (Counter, error) {
	attr := C.struct_fi_cntr_attr{events: C.FI_CNTR_EVENTS_COMP, wait_obj: waitObject(descriptor)}
	o, err := open(owner, func(counter **C.struct_fid_cntr, context unsafe.Pointer) error {
		return check(C.fi_cntr_open(d.domain(), &attr, counter, context))
	})
	return Counter{o}, err
}

func (c Counter) counter() *C.struct_fid_cntr { return (*C.struct_fid_cntr)(c.fid) }

// Read drives progress and returns the counts of successes and failures.
func (c Counter) Read() (done, failed uint64) {
	return uint64(C.fi_cntr_read(c.counter())), uint64(C.fi_cntr_readerr(c.counter()))
}

// Add is fi_cntr_add.
func (c Counter) Add(n uint64) error { return check(C.fi_cntr_add(c.counter(), C.uint64_t(n))) }
