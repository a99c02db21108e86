//go:build !linux

package session

import "runtime"

func yieldCore() { runtime.Gosched() }
