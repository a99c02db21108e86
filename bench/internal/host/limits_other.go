//go:build !linux

package host

// limits has nothing to say where only the socket transport works.
func limits() []Fact { return nil }
