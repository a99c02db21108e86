package harness

import (
	"fmt"
	"os"
	"runtime/debug"
	"strconv"
	"strings"

	"github.com/stretchr/testify/require"
)

// A Footprint is what a process holds that must not grow with time.
type Footprint struct{ Resident, Descriptors, Goroutines int }

// Measured starts a peer in which C gives back what is freed, so that its footprint shows leaks.
var Measured = Process{Fresh: true, Env: []string{"MALLOC_MMAP_THRESHOLD_=131072"}}

var footprint = NewFunc(func(s *Side, _ None) Footprint {
	debug.FreeOSMemory()
	return Footprint{resident(s, os.Getpid()), len(Descriptors()), len(Goroutines())}
})

// Footprint returns the peer's, once it has collected its garbage.
func (p *Peer) Footprint() Footprint { return footprint.On(p, None{}) }

// Resident returns the bytes that the peer has in memory, without disturbing it.
func (p *Peer) Resident() int { return resident(p.owner, p.Pid()) }

func resident(t TB, pid int) int {
	statm, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
	require.NoError(t, err)
	pages, err := strconv.Atoi(strings.Fields(string(statm))[1])
	require.NoError(t, err)
	return pages * os.Getpagesize()
}
