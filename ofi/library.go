package ofi

import (
	"fmt"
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

var library = lazy.Value(func() (uint32, error) { return fi.Load(loadVariables()) })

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

// loadVariables returns what the library should see, while it loads, of variables that
// the user has not set.
func loadVariables() map[string]string {
	// Debian's build links a library that would take six signals from Go.
	variables := map[string]string{"IPATH_NO_BACKTRACE": "1"}
	// In 2.x each domain of tcp would clear 16 MiB for unexpected messages. With this it
	// allocates room for one when it comes.
	variables["FI_TCP_MAX_RX_SIZE"] = "128"
	// verbs;ofi_rxm sizes one queue for 1024 peers, which is more than Soft-RoCE, the
	// only device with a parent attribute, can create.
	if soft, _ := filepath.Glob("/sys/class/infiniband/*/parent"); len(soft) > 0 {
		variables["FI_UNIVERSE_SIZE"] = "16"
	}
	return variables
}
