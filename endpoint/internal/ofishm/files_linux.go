package ofishm

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/endpoint/internal/driver"
)

const (
	folder = "/dev/shm"
	prefix = "weft-"
	// spareSpace is left free beside what a link takes. The provider writes to its new file
	// before anything can be reserved for it, and would get SIGBUS from a full file system.
	spareSpace = 8 << 20
)

// files names one side's files. They exist only until both sides have opened them, so a process
// that is killed later leaves nothing. The name comes from the handshake's secret, so a peer
// can make this side open nothing else.
type files string

func filesOf(secret driver.Secret, dialer bool) files {
	name := secret.Derive(fmt.Sprint("shm files ", dialer))
	return files(prefix + hex.EncodeToString(name[:12]))
}

func (f files) provider() string { return filepath.Join(folder, string(f)) }
func (f files) window() string   { return f.provider() + ".window" }
func (f files) fifo() string     { return f.provider() + ".fifo" }

func (f files) remove() {
	for _, path := range []string{f.provider(), f.fifo(), f.window()} {
		_ = unix.Unlink(path) // both sides try
	}
}

// sweep removes what processes left that were killed while connecting. A live one holds a
// lock on its window, taken before it gives the file a size.
func sweep() {
	windows, _ := filepath.Glob(files(prefix + "*").window())
	for _, path := range windows {
		window, err := os.Open(path)
		if err != nil {
			continue // another user's, or gone
		}
		info, err := window.Stat()
		if err == nil && (info.Size() > 0 || time.Since(info.ModTime()) > time.Minute) &&
			unix.Flock(int(window.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
			files(strings.TrimSuffix(filepath.Base(path), ".window")).remove()
		}
		_ = window.Close() // only read
	}
}

func checkSpace() error {
	var fs unix.Statfs_t
	if err := unix.Statfs(folder, &fs); err != nil {
		return &os.PathError{Op: "examine", Path: folder, Err: err}
	}
	const need = windowSize + providerSpace + spareSpace
	if free := fs.Bavail * uint64(fs.Bsize); fs.Blocks > 0 && free < uint64(need) {
		return fmt.Errorf("%w: a connection needs %d KiB free in %s, and there are %d KiB; enlarge it, as with docker run --shm-size",
			unix.ENOSPC, need>>10, folder, free>>10)
	}
	return nil
}

// trim frees the padding that follows the name in the provider's new file. The provider clears it
// and never uses it, and it can be most of a link's memory.
func trim(file *os.File, name files) error {
	fd, last := int(file.Fd()), int64(0)
	end := last
	for start, err := unix.Seek(fd, 0, unix.SEEK_DATA); err == nil; start, err = unix.Seek(fd, end, unix.SEEK_DATA) {
		if end, err = unix.Seek(fd, start, unix.SEEK_HOLE); err != nil {
			return os.NewSyscallError("lseek", err)
		}
		last = start
	}
	head := make([]byte, 256<<10) // of the last run of pages that it wrote
	n, _ := file.ReadAt(head, last)
	at := bytes.Index(head[:n], []byte(name))
	padding := last + int64(at+os.Getpagesize())
	if at < 0 || padding >= end {
		return nil
	}
	return os.NewSyscallError("fallocate", unix.Fallocate(fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, padding, end-padding))
}

// reserve makes sure that writing to the start of a file cannot fail later.
func reserve(fd int, size int) error {
	for {
		if err := unix.Fallocate(fd, 0, 0, int64(size)); err != unix.EINTR {
			return os.NewSyscallError("reserve space in "+folder, err)
		}
	}
}
