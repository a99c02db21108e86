//go:build !linux

package progress

func yieldCore() {}
