package host

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/bench/internal/units"
)

func limits() []Fact {
	return []Fact{
		{"memlock", limit(unix.RLIMIT_MEMLOCK, func(n uint64) string {
			return units.Size(int(n)) + " (ulimit -l); bounds the memory that RDMA devices can reach"
		})},
		{"open files", limit(unix.RLIMIT_NOFILE, func(n uint64) string { return fmt.Sprint(n) })},
		{"/dev/shm", sharedMemory()},
	}
}

func limit(resource int, format func(uint64) string) string {
	var limit unix.Rlimit
	if err := unix.Getrlimit(resource, &limit); err != nil {
		return err.Error()
	}
	if limit.Cur == unix.RLIM_INFINITY {
		return "unlimited"
	}
	return format(limit.Cur)
}

func sharedMemory() string {
	var fs unix.Statfs_t
	if err := unix.Statfs("/dev/shm", &fs); err != nil {
		return err.Error()
	}
	block := uint64(fs.Bsize)
	return fmt.Sprintf("%d MiB free of %d MiB", fs.Bavail*block/units.MiB, fs.Blocks*block/units.MiB)
}
