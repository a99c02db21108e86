package meter

import (
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
)

// Holdings are what the process keeps hold of. The kernel's memory, as for sockets, is not among them.
type Holdings struct {
	// Private is resident memory that belongs to no file: heaps and stacks, of Go and of C.
	Private int64 `json:"private_bytes"`
	// Shared is this process's share of resident shared memory. Those of its users add up to the whole.
	Shared      int64 `json:"shared_bytes"`
	Descriptors int   `json:"descriptors"`
}

// ReadHoldings returns the holdings once garbage has been given back to the system. Off Linux they are zero.
func ReadHoldings() (h Holdings, err error) {
	if runtime.GOOS != "linux" {
		return h, nil
	}
	runtime.GC() // a sync.Pool takes two collections to empty
	debug.FreeOSMemory()
	rollup, err := os.ReadFile("/proc/self/smaps_rollup")
	if err != nil {
		return h, err
	}
	for line := range strings.Lines(string(rollup)) {
		var name string
		var kib int64
		if _, err := fmt.Sscan(line, &name, &kib); err != nil {
			continue
		}
		switch name {
		case "Anonymous:":
			h.Private = kib << 10
		case "Pss_Shmem:":
			h.Shared = kib << 10
		}
	}
	open, err := os.ReadDir("/proc/self/fd")
	h.Descriptors = len(open)
	return h, err
}

// Since returns what has been added since before.
func (h Holdings) Since(before Holdings) Holdings {
	return Holdings{h.Private - before.Private, h.Shared - before.Shared, h.Descriptors - before.Descriptors}
}
