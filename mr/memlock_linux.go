package mr

import "golang.org/x/sys/unix"

// memlockLimit returns RLIMIT_MEMLOCK in bytes, or noLimit.
func memlockLimit() int64 {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) != nil {
		return noLimit
	}
	return int64(min(limit.Cur, noLimit))
}

// pinnableBytes returns the most that the process could ever pin: its limit,
// unless CAP_IPC_LOCK lifts that, and never more than the host's memory.
func pinnableBytes() int64 {
	limit := memlockLimit()
	var caps [2]unix.CapUserData
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	if unix.Capget(&header, &caps[0]) == nil && caps[0].Effective&(1<<unix.CAP_IPC_LOCK) != 0 {
		limit = noLimit
	}
	return min(limit, hostMemory())
}

func hostMemory() int64 {
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) != nil {
		return noLimit
	}
	return int64(info.Totalram) * int64(info.Unit)
}
