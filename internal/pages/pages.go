// Package pages maps memory outside the Go heap, for buffers that a device or a C library keeps
// using between calls, or whose pages should go back to the system while they are idle.
// Where there is no mmap it falls back on the heap.
package pages

// HugeSize is that of a transparent huge page, where pages have 4 KiB.
const HugeSize = 2 << 20
