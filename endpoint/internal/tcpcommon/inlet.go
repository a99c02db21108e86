package tcpcommon

import (
	"encoding/binary"
	"fmt"

	"github.com/weft/weft/endpoint/internal/bulk"
	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/internal/pages"
)

// InletSize is what an empty Inlet takes at once: a frame and some of what follows.
const InletSize = 320 << 10

// An Inlet cuts the bytes that a link receives into frames and tails.
type Inlet struct {
	memory     []byte
	start, end int    // the unread part of memory
	tail       []byte // what is still to land
	landed     bool   // and not yet reported
	err        error
}

// Open maps the memory, which costs nothing until it is used.
func (in *Inlet) Open() (err error) {
	in.memory, err = pages.Map(InletSize)
	return err
}

// frameEnd returns where the current frame ends, as far as is known.
func (in *Inlet) frameEnd() int {
	if in.end-in.start >= prefix {
		size := binary.LittleEndian.Uint32(in.memory[in.start:])
		if size > 0 && size <= uint32(Limits.Frame) {
			return in.start + prefix + int(size)
		}
		in.err, in.end = fmt.Errorf("the peer sent a frame of %d bytes", size), in.start
	}
	return in.start + prefix + 1
}

// Hungry reports whether nothing more can be done until bytes come.
func (in *Inlet) Hungry() bool { return !in.landed && in.frameEnd() > in.end && in.err == nil }

// Rooms returns where the next bytes of a hungry inlet belong: the rest of a tail, if one is
// landing, and then its own memory, up to ahead bytes past the current frame. What that takes
// of a tail is copied twice.
func (in *Inlet) Rooms(ahead int) (tail, own []byte) {
	if in.start > 0 {
		in.start, in.end = 0, copy(in.memory, in.memory[in.start:in.end])
	}
	return in.tail, in.memory[in.end:min(in.frameEnd()+ahead, InletSize)]
}

// Filled follows the arrival of n bytes in the rooms.
func (in *Inlet) Filled(n int) { in.end += n - in.land(n) }

// land counts up to n bytes towards the tail, and returns how many.
func (in *Inlet) land(n int) int {
	if n = min(n, len(in.tail)); n == 0 {
		return 0
	}
	if in.tail = in.tail[n:]; len(in.tail) == 0 {
		in.tail, in.landed = nil, true
	}
	return n
}

// Report adds to status what the inlet has for the link's caller. The link's own fault waits until
// all that has arrived has been read.
func (in *Inlet) Report(status *driver.Status) {
	if !in.Hungry() {
		status.Moved, status.Err = true, in.err
	}
	status.TailLanded, in.landed = in.landed, false
}

// Next is that of [driver.Link].
func (in *Inlet) Next() []byte {
	if end := in.frameEnd(); end <= in.end && !in.landed {
		return in.memory[in.start+prefix : end]
	}
	return nil
}

// Release is that of [driver.Link].
func (in *Inlet) Release(tail driver.Buffer) {
	in.start, in.tail = in.frameEnd(), tail.Bytes()
	in.start += in.land(bulk.Copy(in.tail, in.memory[in.start:in.end]))
}

// Rest gives back the pages, if they hold nothing. Nothing may be arriving in them.
func (in *Inlet) Rest() {
	if in.start == in.end {
		pages.Discard(in.memory)
	}
}

// Close frees the memory.
func (in *Inlet) Close() error { return pages.Unmap(in.memory) }
