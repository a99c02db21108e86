//go:build !linux

package pages

// CheckWritable cannot tell here.
func CheckWritable([]byte) error { return nil }
