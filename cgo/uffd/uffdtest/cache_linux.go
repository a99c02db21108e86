package uffdtest

/*
#include <stdlib.h>
#include "cache.h"
*/
import "C"

import (
	"syscall"
	"unsafe"
)

// A Cache holds one range. It calls the hooks, and is notified, under one lock.
type Cache struct{ c *C.struct_test_cache }

// NewCache returns an empty cache that uses a monitor's hooks.
func NewCache(hooks unsafe.Pointer) Cache { return Cache{C.test_cache_new(hooks)} }

// Notifier returns the C function to forward changes to, and its argument.
func (c Cache) Notifier() (notify, arg unsafe.Pointer) {
	return C.test_cache_notify_function(), unsafe.Pointer(c.c)
}

// Add watches buf and makes it the entry.
func (c Cache) Add(buf []byte) error {
	if status := C.test_cache_add(c.c, unsafe.Pointer(&buf[0]), C.size_t(len(buf))); status != 0 {
		return syscall.Errno(-status)
	}
	return nil
}

// Hit reports whether a lookup would use the entry.
func (c Cache) Hit() bool { return bool(C.test_cache_hit(c.c)) }

// Holds reports whether no notification has removed the entry.
func (c Cache) Holds() bool { return bool(C.test_cache_holds(c.c)) }

// DiscardLocked discards the pages of buf twice without leaving the lock, as a free
// under it might. It reports whether that worked and made the cache invalid.
func (c Cache) DiscardLocked(buf []byte) bool {
	return C.test_cache_discard(c.c, unsafe.Pointer(&buf[0]), C.size_t(len(buf))) == 0
}

// Stop ends the cache's watches.
func (c Cache) Stop() { C.test_cache_stop(c.c) }

// Free frees the cache, after its monitor has been closed.
func (c Cache) Free() { C.free(unsafe.Pointer(c.c)) }

// Malloc returns memory from C's allocator.
func Malloc(size int) []byte { return unsafe.Slice((*byte)(C.malloc(C.size_t(size))), size) }

// Free gives back memory from Malloc.
func Free(buf []byte) { C.free(unsafe.Pointer(&buf[0])) }
