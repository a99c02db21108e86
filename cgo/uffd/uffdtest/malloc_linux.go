package uffdtest

// #include <stdlib.h>
import "C"

import "unsafe"

// Malloc returns memory from C's allocator.
func Malloc(size int) []byte { return unsafe.Slice((*byte)(C.malloc(C.size_t(size))), size) }

// Free gives back memory from Malloc.
func Free(buf []byte) { C.free(unsafe.Pointer(&buf[0])) }
