// Package uffdtest is C code for tests of the memory monitor: a cache that is locked
// as libfabric's is, and memory from malloc. It needs Linux and cgo.
package uffdtest
