package ofi

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/weft/weft/cgo/fi"
	"github.com/weft/weft/internal/lazy"
)

// A Version is the version of the library or of a provider.
type Version struct{ Major, Minor int }

func unpackVersion(packed uint32) Version { return Version{int(packed >> 16), int(packed & 0xffff)} }

// String returns the version as in "1.17".
func (v Version) String() string { return fmt.Sprintf("%d.%d", v.Major, v.Minor) }

// AtLeast reports whether v is major.minor or later.
func (v Version) AtLeast(major, minor int) bool {
	return v.Major > major || v.Major == major && v.Minor >= minor
}

// LibraryVersion loads libfabric, if that has not happened yet, and returns its version.
func LibraryVersion() (Version, error) { return load() }

// loadedVersion is for callers that hold an Info, and so know that the load succeeded.
func loadedVersion() Version {
	version, _ := load()
	return version
}

var library = lazy.Value(func() (uint32, error) {
	setVariables()
	// This is for providers that are built apart from the library, which never see an exported monitor.
	// It is hidden afterwards, since cxi would take it for a demand that some monitor start.
	fi.SetVariable("FI_MR_CACHE_MONITOR", "disabled")
	defer fi.SetVariable("FI_MR_CACHE_MONITOR", "")
	// Debian's build links a library that would take six signals from Go.
	return fi.Load(map[string]string{"IPATH_NO_BACKTRACE": "1"})
})

func load() (Version, error) {
	packed, err := library()
	version := unpackVersion(packed)
	if err == nil && !version.AtLeast(1, 17) {
		err = unsupported("found version %v", version)
	}
	if err != nil {
		return Version{}, &Error{Op: "load libfabric", Err: fmt.Errorf(
			"%w; it takes libfabric 1.17 or later (Debian: libfabric1) on the library path, and cgo", err)}
	}
	return version, nil
}

// setVariables configures the private copy of the library.
func setVariables() {
	// GPU memory is never cached. Besides, when the host's monitor declines to start, libfabric
	// takes ROCm's for running, and crashes when it next stops that.
	for _, vendor := range []string{"CUDA", "ROCR", "ZE"} {
		fi.SetVariable("FI_MR_"+vendor+"_CACHE_MONITOR_ENABLED", "0")
	}
	// In 2.x each domain of tcp would clear 16 MiB for unexpected messages. With this it
	// allocates room for one when it comes.
	setDefault("FI_TCP_MAX_RX_SIZE", "128")
	// Through shm, efa has no wait descriptor, and a neighbour's transfers outlive their endpoint.
	setDefault("FI_EFA_ENABLE_SHM_TRANSFER", "0")
	// verbs;ofi_rxm sizes one queue for 1024 peers, which is more than Soft-RoCE, the
	// only device with a parent attribute, can create.
	if soft, _ := filepath.Glob("/sys/class/infiniband/*/parent"); len(soft) > 0 {
		setDefault("FI_UNIVERSE_SIZE", "16")
	}
}

func setDefault(name, value string) {
	if _, set := os.LookupEnv(name); !set {
		fi.SetVariable(name, value)
	}
}
