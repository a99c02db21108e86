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
	slotPitch  = slotSize + 64 // leaves room for an announcement before each
	windowSize = headerSize + slots*slotPitch
)

// A header is the start of a window. Each word has a pair of cache lines to itself.
type header struct {
	// guard says that the sender is in the provider's queue of the window's owner, or wants to
	// be; counts the frames put there; and says whether the owner sleeps.
	guard atomic.Uint64
	_     [120]byte
	// reading says that the owner is in that queue. Each side sets its own flag and then looks at the
	// other's, and if both are set the owner gives way.
	reading atomic.Bool
	_       [124]byte
	// released counts the frames that the owner has finished with.
	released atomic.Uint64
	_        [120]byte
	// blocked says that the sender sleeps until the owner has left the queue, or a slot is free.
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

// message returns the room for a frame's announcement, and behind that its slot.
func (w *window) message(frame uint64) []byte {
	return w.memory[headerSize+frame%slots*slotPitch-announcementSize:][:announcementSize+slotSize]
}

func (w *window) slot(frame uint64) []byte { return w.message(frame)[announcementSize:] }

// guardTries is about a microsecond's worth, which outlasts a peer that is running.
const guardTries = 2000

// enter takes the guard for the sender, and reports whether the owner is out of its way. Leave must follow.
func (w *window) enter() bool {
	w.guard.Or(guardHeld)
	for range guardTries {
		if !w.reading.Load() {
			return true
		}
	}
	return false
}

// leave counts frames, gives the guard up if it is held, and wakes the owner if that sleeps.
func (w *window) leave(frames, held uint64) {
	if w.guard.Add(frames*guardFrame-held)&guardAsleep != 0 {
		w.guard.And(^uint64(guardAsleep))
		w.wake()
	}
}

// wake rings the owner.
func (w *window) wake() {
	_, _ = unix.Write(w.fifo, []byte{0}) // a full FIFO rings too
}

func (w *window) drainFIFO() {
	var rings [256]byte
	_, _ = unix.Read(w.fifo, rings[:]) // mostly empty
}
