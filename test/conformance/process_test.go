//go:build linux

package conformance

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/cgo/fi"
	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/test/internal/harness"
)

var processTests = []func(*Test){processIsLeftAsItWas, waitersHoldNoThreads}

func TestProcess(t *testing.T)     { harness.OnHost(t, processTests...) }
func TestRDMAProcess(t *testing.T) { harness.OnCards(t, processTests...) }

// settings are those of a process that a library must not change.
type settings struct {
	Handlers    map[syscall.Signal][4]uint64 // the kernel's struct sigaction
	Environment []string
	Processors  unix.CPUSet
}

var settingsOf = harness.NewFunc(func(s *Side, _ None) settings {
	found := settings{Handlers: map[syscall.Signal][4]uint64{}, Environment: os.Environ()}
	for signal := syscall.SIGHUP; signal <= syscall.SIGSYS; signal++ {
		var action [4]uint64
		_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal), 0, uintptr(unsafe.Pointer(&action)), 8, 0, 0)
		require.Zero(s, errno)
		if action[0] <= 1 { // ignored or default, for which C's sigaction sets flags that mean nothing
			clear(action[1:])
		}
		found.Handlers[signal] = action
	}
	found.Environment = append(found.Environment, slices.Sorted(maps.Keys(fi.Environment()))...) // C's can differ from Go's
	require.NoError(s, unix.SchedGetaffinity(0, &found.Processors))
	return found
})

var nativeLibraries = regexp.MustCompile(`lib(fabric|ibverbs|rdmacm|cuda)\.so`)

func loadedLibraries(s *Side) []string {
	mapped, err := os.ReadFile("/proc/self/maps")
	require.NoError(s, err)
	return nativeLibraries.FindAllString(string(mapped), -1)
}

var holdsNothing = harness.NewStep(func(s *Side) {
	require.Empty(s, loadedLibraries(s))
	require.Empty(s, harness.Leaks())
})

func processIsLeftAsItWas(t *Test) {
	peer := t.Spawn(harness.Process{Fresh: true})
	holdsNothing.On(peer, None{})
	before := settingsOf.On(peer, None{})
	peer.Open(Config{AllTransports: true})
	t.Open(Config{})
	t.Connect(peer)
	t.Works(peer)
	require.Equal(t, before, settingsOf.On(peer, None{}))
}

const waiters = 200

var waitInCrowd = harness.NewStep(func(s *Side) {
	s.Together(waiters, func(s *Side, tag int) {
		s.Send(Message{})
		expectTagged(s, uint64(tag), 0, tagged{Tag: uint64(tag)})
	})
})

func waitersHoldNoThreads(t *Test) {
	conn, peer := t.Pair(Config{})
	threads := func() int {
		all, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", peer.Pid()))
		require.NoError(t, err)
		return len(all)
	}
	before := threads()
	woken := waitInCrowd.Start(peer, None{})
	t.Expect(make([]Message, waiters)...)
	time.Sleep(2 * moment)
	require.Less(t, threads()-before, min(runtime.NumCPU()+10, waiters*3/4))
	for tag := range uint64(waiters) {
		require.NoError(t, conn.SendTagged(t.Ctx, tag, nil))
	}
	woken()
}

var openAsDefault = harness.NewStep(func(s *Side) {
	for _, transport := range s.Open(Config{AllTransports: true}).Transports() {
		if transport.Name != "shm" && transport.Name != "socket" {
			require.ErrorContains(s, transport.Err, "not probed", transport.Name)
		}
	}
	s.Dial(s.Listen())
	s.Alloc(mib, harness.Everything)
	require.Empty(s, loadedLibraries(s))

	if harness.Cgo {
		s.Open(Config{Transports: []string{"ofi/tcp"}})
		require.Contains(s, loadedLibraries(s), "libfabric.so")
	}
})

func TestLibrariesLoadOnDemand(t *testing.T) {
	for _, class := range []string{"infiniband", "cxi"} {
		if cards, _ := os.ReadDir("/sys/class/" + class); len(cards) > 0 {
			t.Skip("this host has a card")
		}
	}
	openAsDefault.On(harness.Begin(t, "socket").Spawn(harness.Process{Fresh: true}), None{})
}

func TestMissingLibraries(t *testing.T) { harness.On(t, harness.Only("socket"), worksWithoutLibraries) }

var openWithoutLibraries = harness.NewStep(func(s *Side) {
	for transport, library := range map[string]string{"ofi/tcp": "libfabric", "ofi/verbs": "libfabric", "verbs": "libibverbs"} {
		_, err := endpoint.Open(endpoint.Config{Transports: []string{transport}})
		require.ErrorIs(s, err, endpoint.ErrNoPath)
		require.ErrorIs(s, err, errors.ErrUnsupported)
		if !harness.Cgo {
			require.Regexp(s, "cgo|CGO_ENABLED", err.Error())
			continue
		}
		require.ErrorContains(s, err, library)
		require.ErrorContains(s, err, "Debian", "the package to install")
	}
})

// worksWithoutLibraries hides each behind an empty file, at which the loader gives up.
func worksWithoutLibraries(t *Test) {
	t.Variant.TLS = false // with which no library is looked for
	folder := t.T.TempDir()
	for _, library := range []string{"libfabric.so.1", "libibverbs.so.1", "librdmacm.so.1"} {
		require.NoError(t, os.WriteFile(filepath.Join(folder, library), nil, 0o600))
	}
	peer := t.Spawn(harness.Process{Env: []string{"LD_LIBRARY_PATH=" + folder}})
	openWithoutLibraries.On(peer, None{})
	peer.Open(Config{AllTransports: true})
	t.Open(Config{AllTransports: true})
	t.Dial(peer.Listen())
	path := peer.Accept()
	require.Equal(t, "shm", path.Transport)
	t.Works(peer)

	t.Open(Config{})
	t.Dial(peer.Listen())
	path = peer.Accept()
	require.Equal(t, "socket", path.Transport)
	require.Equal(t, "verbs", path.Rejected[1].Transport)
	require.Regexp(t, "not probed|libibverbs|CGO_ENABLED", path.Rejected[1].Reason)
	t.Works(peer)
}
