// Package pages maps memory outside the Go heap, for buffers that a device or a C library keeps
// using between calls, or whose pages should go back to the system while they are idle.
// Where there is no mmap it falls back on the heap.
package pages
