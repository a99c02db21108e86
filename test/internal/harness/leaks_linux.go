package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/weft/weft/internal/lifetime"
	"github.com/weft/weft/memmon"
	"github.com/weft/weft/mr"
)

// Leaks lists what this process still holds of weft's: goroutines, descriptors, shared memory, files
// in ShmFolder, native handles, pinned bytes and references to the memory monitor. It gives
// them a moment to go, and lists each only once, so that one leak fails one test.
func Leaks() (leaks []string) {
	for pause := time.Millisecond; pause < Within(0); pause *= 2 {
		leaks = nil
		for _, thing := range held() {
			if _, ok := excused.Load(thing); !ok {
				leaks = append(leaks, thing)
			}
		}
		if leaks == nil {
			break
		}
		time.Sleep(pause)
	}
	excuse(leaks...)
	return leaks
}

var excused sync.Map

func excuse(things ...string) {
	for _, thing := range things {
		excused.Store(thing, true)
	}
}

// noteDescriptors excuses those that the process began with, and the runtime's.
func noteDescriptors() {
	time.Sleep(time.Nanosecond) // starts the runtime's poller
	excuse(Descriptors()...)
}

func held() []string {
	things := append(Goroutines(), Descriptors()...)
	maps, _ := os.ReadFile("/proc/self/maps")
	for line := range strings.Lines(string(maps)) {
		if strings.Contains(line, ShmFolder+"/") || strings.Contains(line, ShmMapping) || strings.Contains(line, RegionMapping) {
			things = append(things, "mapping "+line)
		}
	}
	if ownsShm {
		things = append(things, ShmFiles()...)
	}
	if live := lifetime.Live(); len(live) > 0 {
		things = append(things, fmt.Sprint("native handles ", live))
	}
	if pinned := mr.Pinned(); pinned != 0 {
		things = append(things, fmt.Sprint(pinned, " pinned bytes"))
	}
	if references := memmon.References(); references != 0 {
		things = append(things, fmt.Sprint(references, " references to the monitor"))
	}
	return things
}

// ShmFiles lists ShmFolder.
func ShmFiles() []string {
	files, _ := filepath.Glob(ShmFolder + "/*")
	return files
}

var inLibrary = regexp.MustCompile(`(?m)^(created by )?github.com/[^/]+/weft/(endpoint|mr|ofi|verbs|memmon|cgo|internal/(netpoll|gpu))\b`)

// Goroutines returns the stacks of those that are in weft's code or were started by it.
func Goroutines() (stacks []string) {
	dump := make([]byte, 1<<16+runtime.NumGoroutine()<<11)
	for stack := range strings.SplitSeq(string(dump[:runtime.Stack(dump, true)]), "\n\n") {
		if inLibrary.MatchString(stack) {
			stacks = append(stacks, stack)
		}
	}
	return stacks
}

// Descriptors describes the open ones, but for those that lead to peers, the GPU driver's,
// and the two that librdmacm keeps for good for each device.
func Descriptors() (open []string) {
	const folder, deviceEvents = "/proc/self/fd/", "anon_inode:[infinibandevent]"
	entries, _ := os.ReadDir(folder)
	var events []string
	devices := 0
	for _, entry := range entries {
		target, err := os.Readlink(folder + entry.Name())
		_, toPeer := peerPipes.Load(target)
		switch descriptor := "descriptor " + entry.Name() + " " + target; {
		case err != nil || toPeer || strings.Contains(target, "pidfd") || strings.HasSuffix(target, "testlog.txt"):
		case strings.HasPrefix(target, "/dev/nvidia"):
		case strings.HasPrefix(target, "/dev/infiniband/uverbs"):
			devices++
		case target == deviceEvents:
			events = append(events, descriptor)
		default:
			open = append(open, descriptor)
		}
	}
	return append(open, events[min(devices, len(events)):]...)
}
