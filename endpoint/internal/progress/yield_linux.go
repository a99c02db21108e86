package progress

import "golang.org/x/sys/unix"

// yieldCore lets another thread have this core, if one wants it.
func yieldCore() { unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }
