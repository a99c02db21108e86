package memtest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

const (
	readWrite = unix.PROT_READ | unix.PROT_WRITE
	anonymous = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS
)

// Page is the size of a page.
var Page = os.Getpagesize()

var addressesUsed atomic.Uintptr

// Map returns anonymous memory that is unmapped when the test ends. It has no
// neighbours, and lies where nothing else will take its address while it is unmapped.
func Map(t testing.TB, size int) []byte {
	const apart, secluded = 2 << 20, ^uintptr(0) >> 19
	room := uintptr(size)/apart*apart + 2*apart
	hint := secluded + 1 + secluded/4&^(apart-1) + addressesUsed.Add(room) - room
	at, err := unix.MmapPtr(-1, 0, unsafe.Add(nil, hint), uintptr(size), readWrite, anonymous)
	require.NoError(t, err)
	buf := unsafe.Slice((*byte)(at), size)
	t.Cleanup(func() { require.NoError(t, Unmap(buf)) })
	return buf
}

// MapFile returns a shared mapping of a new file, and the file. With inMemory the
// file is shared memory, which userfaultfd accepts though truncation bypasses it.
func MapFile(t testing.TB, size int, inMemory bool) ([]byte, *os.File) {
	var file *os.File
	if inMemory {
		fd, err := unix.MemfdCreate("memtest", unix.MFD_CLOEXEC)
		require.NoError(t, err)
		file = os.NewFile(uintptr(fd), "memtest")
	} else {
		var err error
		file, err = os.Create(filepath.Join(t.TempDir(), "mapped"))
		require.NoError(t, err)
	}
	require.NoError(t, file.Truncate(int64(size)))
	buf, err := unix.Mmap(int(file.Fd()), 0, size, readWrite, unix.MAP_SHARED)
	require.NoError(t, err)
	t.Cleanup(func() {
		require.NoError(t, unix.Munmap(buf))
		require.NoError(t, file.Close())
	})
	return buf, file
}

// Unmap unmaps buf with a raw system call, and with no lock of x/sys held.
func Unmap(buf []byte) error { return unix.MunmapPtr(unsafe.Pointer(&buf[0]), uintptr(len(buf))) }

// MapAgain maps new pages at buf. It fails with EEXIST if any are still there.
func MapAgain(buf []byte) error { return mapAt(buf, unix.MAP_FIXED_NOREPLACE) }

func mapAt(buf []byte, flag int) error {
	_, err := unix.MmapPtr(-1, 0, unsafe.Pointer(&buf[0]), uintptr(len(buf)), readWrite, anonymous|flag)
	return err
}

func remap(buf []byte) error {
	if err := Unmap(buf); err != nil {
		return err
	}
	return MapAgain(buf)
}

// Move moves the pages of from to to with mremap, and leaves from unmapped.
func Move(from, to []byte) error { return move(from, to, 0) }

func move(from, to []byte, flags int) error {
	_, err := unix.MremapPtr(unsafe.Pointer(&from[0]), uintptr(len(from)), unsafe.Pointer(&to[0]), uintptr(len(to)),
		flags|unix.MREMAP_MAYMOVE|unix.MREMAP_FIXED)
	return err
}

// A Replacement leaves buf mapped, with new pages under at least its middle. Both
// buf and spare come from Map and have the same size, of two pages or more.
type Replacement struct {
	Name  string
	Apply func(buf, spare []byte) error
}

// Replacements lists the ways in which an address gets new pages.
var Replacements = []Replacement{
	{"munmap", func(buf, _ []byte) error { return remap(buf) }},
	{"partial munmap", func(buf, _ []byte) error { return remap(buf[len(buf)/2/Page*Page:][:Page]) }},
	{"munmap on another thread", func(buf, _ []byte) error {
		done := make(chan error)
		go func() { done <- remap(buf) }()
		return <-done
	}},
	{"MAP_FIXED", func(buf, _ []byte) error { return mapAt(buf, unix.MAP_FIXED) }},
	{"MADV_DONTNEED", func(buf, _ []byte) error { return unix.Madvise(buf, unix.MADV_DONTNEED) }},
	{"mremap away", func(buf, spare []byte) error {
		if err := Move(buf, spare); err != nil {
			return err
		}
		return MapAgain(buf)
	}},
	{"mremap onto", func(buf, spare []byte) error {
		if err := Move(spare, buf); err != nil {
			return err
		}
		return MapAgain(spare)
	}},
	{"MREMAP_DONTUNMAP", func(buf, spare []byte) error { return move(buf, spare, unix.MREMAP_DONTUNMAP) }},
}

// Mappings returns how many mappings overlap buf, and how many of those are
// registered with a userfaultfd. A nil buf stands for the whole process.
func Mappings(t testing.TB, buf []byte) (all, watched int) {
	low, high := uintptr(0), ^uintptr(0)
	if buf != nil {
		low = uintptr(unsafe.Pointer(&buf[0]))
		high = low + uintptr(len(buf))
	}
	smaps, err := os.ReadFile("/proc/self/smaps")
	require.NoError(t, err)
	var start, end uintptr
	for line := range strings.Lines(string(smaps)) {
		label, rest, _ := strings.Cut(line, " ")
		switch {
		case !strings.HasSuffix(label, ":"):
			_, err := fmt.Sscanf(label, "%x-%x", &start, &end)
			require.NoError(t, err)
		case label == "VmFlags:" && start < high && low < end:
			all++
			if strings.Contains(rest, "uw ") {
				watched++
			}
		}
	}
	return all, watched
}
