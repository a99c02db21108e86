package ofishm

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/unwind"
)

const (
	slots    = 16 // frames in flight in one direction
	slotSize = 64<<10 + 128
	// A string copy is slow if it moves bytes just a little way up within their page. So no slot starts
	// close to the start of a page, where callers' buffers mostly do.
	headerSize = 1024
	windowSize = headerSize + slots*slotSize
)

// A header is the start of a window. Each word has a pair of cache lines to itself.
type header struct {
	// guard admits one side at a time to the provider's queue of the window's owner,
	// counts the frames put there, and says whether the owner sleeps.
	guard atomic.Uint64
	_     [120]byte
	// released counts the frames that the owner has finished with.
	released atomic.Uint64
	_        [120]byte
	// blocked says that the sender sleeps until the guard or a slot is free.
	blocked atomic.Bool
}

const (
	guardHeld = 1 << iota
	guardAsleep
	guardFrame
)

// A window is the memory and the FIFO through which its owner receives.
type window struct {
	*header
	memory []byte
	fifo   int
	lock   *os.File // marks the files as live until they are removed
}

func (w *window) create(f files, resources *unwind.Stack) (err error) {
	if err := checkSpace(); err != nil {
		return err
	}
	if w.lock, err = os.OpenFile(f.window(), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600); err != nil {
		return err
	}
	fd := int(w.lock.Fd())
	if err := unix.Flock(fd, unix.LOCK_EX); err != nil {
		return os.NewSyscallError("flock", err)
	}
	if err := reserve(fd, windowSize); err != nil {
		return err
	}
	if err := unix.Mkfifo(f.fifo(), 0o600); err != nil {
		return &os.PathError{Op: "create", Path: f.fifo(), Err: err}
	}
	return w.open(f, resources)
}

func (w *window) open(f files, resources *unwind.Stack) error {
	file, err := os.OpenFile(f.window(), os.O_RDWR|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // the mapping outlives it
	if info, err := file.Stat(); err != nil || info.Size() != windowSize {
		return errors.Join(fmt.Errorf("%s is not a window", f.window()), err)
	}
	if w.memory, err = unix.Mmap(int(file.Fd()), 0, windowSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED); err != nil {
		return os.NewSyscallError("mmap", err)
	}
	resources.Push(func() error { return unix.Munmap(w.memory) })
	w.header = (*header)(unsafe.Pointer(&w.memory[0]))
	// Both sides open it for both directions, so that a write never raises SIGPIPE.
	if w.fifo, err = unix.Open(f.fifo(), unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC|unix.O_NOFOLLOW, 0); err != nil {
		return &os.PathError{Op: "open", Path: f.fifo(), Err: err}
	}
	resources.Push(func() error { return unix.Close(w.fifo) })
	return nil
}

func (w *window) slot(frame uint64) []byte {
	return w.memory[headerSize+frame%slots*slotSize:][:slotSize]
}

// guardTries is about a microsecond's worth, which outlasts a peer that is running.
const guardTries = 2000

// enter takes the guard, unless the other side keeps it.
func (w *window) enter() bool {
	// Setting the bit fetches the line for writing at once. A look first would fetch it twice.
	if w.guard.Or(guardHeld)&guardHeld == 0 {
		return true
	}
	for range guardTries {
		if w.guard.Load()&guardHeld == 0 && w.guard.Or(guardHeld)&guardHeld == 0 {
			return true
		}
	}
	return false
}

// leave gives the guard up, counts frames, and reports whether the owner sleeps.
func (w *window) leave(frames uint64) (asleep bool) {
	return w.guard.Add(frames*guardFrame-guardHeld)&guardAsleep != 0
}

// wake rings the owner.
func (w *window) wake() {
	_, _ = unix.Write(w.fifo, []byte{0}) // a full FIFO rings too
}

func (w *window) drainFIFO() {
	var rings [256]byte
	_, _ = unix.Read(w.fifo, rings[:]) // mostly empty
}
