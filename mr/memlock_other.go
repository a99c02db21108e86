//go:build !linux

package mr

// No device pins memory on these systems, so no limit applies.

func memlockLimit() int64  { return noLimit }
func pinnableBytes() int64 { return noLimit }
func hostMemory() int64    { return noLimit }
