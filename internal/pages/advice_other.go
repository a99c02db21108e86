//go:build !linux

package pages

// PreferHuge does nothing here.
func PreferHuge([]byte) {}

// Discard does nothing here.
func Discard([]byte) {}

// ReadOnly cannot tell here.
func ReadOnly([]byte) bool { return false }
