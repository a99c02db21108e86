//go:build cgo

package uffd

/*
#cgo LDFLAGS: -pthread
#cgo noescape weft_claim
#cgo nocallback weft_claim
#cgo noescape weft_drain
#cgo nocallback weft_drain
#include "monitor.h"
*/
import "C"

import (
	"sync/atomic"
	"syscall"
	"unsafe"
)

// A Log holds the recent changes to watched memory.
type Log struct{ c *C.struct_weft_monitor }

// A Subscriber has a position in a Log, and watches.
type Subscriber struct{ c *C.struct_weft_subscriber }

// Changes returns a counter that grows before any call that changes watched memory returns.
func Changes() uint64 { return atomic.LoadUint64((*uint64)(unsafe.Pointer(&C.weft_changes))) }

// NewLog returns a log that only Notify adds to until Listen succeeds.
func NewLog() (Log, error) {
	c := C.weft_monitor_new()
	if c == nil {
		return Log{}, syscall.ENOMEM
	}
	return Log{c}, nil
}

// Listen opens the userfaultfd and starts its reader. It precedes every other use.
func (l Log) Listen() error { return asError(C.weft_monitor_listen(l.c)) }

// Notify adds r to the log.
func (l Log) Notify(r Range) { C.weft_notify(l.c, C.uintptr_t(r.Start), C.uintptr_t(r.End)) }

// Settle reports whether Changes reflects every change that began before the call.
func (l Log) Settle() bool { return bool(C.weft_settle(l.c)) }

// Close stops the reader and frees the log, whose subscribers must be closed.
func (l Log) Close() { C.weft_monitor_free(l.c) }

// Subscribe returns a subscriber that hears of what is logged from now on.
func (l Log) Subscribe() (Subscriber, error) {
	c := C.weft_subscribe(l.c)
	if c == nil {
		return Subscriber{}, syscall.ENOMEM
	}
	return Subscriber{c}, nil
}

// Watch registers the mappings that hold r, and returns what Unwatch needs. It fails
// with ENOSYS if the log is not listening, ENOENT if r is not all mapped, EINVAL if
// it is not private and anonymous, and EACCES if it is read-only.
func (s Subscriber) Watch(r Range, goHeap bool) (id uint64, err error) {
	var claim C.uint64_t
	bounds := C.struct_weft_range{start: C.uintptr_t(r.Start), end: C.uintptr_t(r.End)}
	err = asError(C.weft_claim(s.c, bounds, C.bool(goHeap), &claim))
	return uint64(claim), err
}

// Unwatch undoes one successful Watch.
func (s Subscriber) Unwatch(id uint64) { C.weft_unclaim(s.c, C.uint64_t(id)) }

// Drain passes the unseen ranges to visit, and returns the value of Changes that they account for.
func (s Subscriber) Drain(visit func(Range)) uint64 {
	var ranges [64]C.struct_weft_range
	var changes C.uint64_t
	for {
		n := int(C.weft_drain(s.c, &ranges[0], C.int(len(ranges)), &changes))
		for _, r := range ranges[:n] {
			visit(Range{uintptr(r.start), uintptr(r.end)})
		}
		if n < len(ranges) {
			return uint64(changes)
		}
	}
}

// Close ends the subscriber's watches and frees it.
func (s Subscriber) Close() { C.weft_unsubscribe(s.c) }

func asError(errno C.int) error {
	if errno == 0 {
		return nil
	}
	return syscall.Errno(errno)
}
