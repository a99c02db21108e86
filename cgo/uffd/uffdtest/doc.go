// Package uffdtest gives tests of the memory monitor C's allocator. It needs Linux and cgo.
package uffdtest
