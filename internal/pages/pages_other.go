//go:build !unix

package pages

// Map returns size zero bytes from the Go heap.
func Map(size int) ([]byte, error) { return make([]byte, size), nil }

// Unmap leaves b to the garbage collector.
func Unmap([]byte) error { return nil }

// Retire leaves b to the garbage collector.
func Retire([]byte) error { return nil }
