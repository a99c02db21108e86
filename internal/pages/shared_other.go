//go:build !linux

package pages

// Shared is memory that another process can map. There is none here.
type Shared struct{}

// Share returns nil.
func Share(int, bool) *Shared { return nil }

// Bytes is never called.
func (*Shared) Bytes() []byte { return nil }

// File is never called.
func (*Shared) File() int { return -1 }

// CloseFile is never called.
func (*Shared) CloseFile() {}

// Discard is never called.
func (*Shared) Discard() {}

// Detach is never called.
func (*Shared) Detach(int, int) error { return nil }

// Populate is never called.
func (*Shared) Populate(int) {}
