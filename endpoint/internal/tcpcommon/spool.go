package tcpcommon

import (
	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/endpoint/internal/ring"
	"github.com/weft/weft/internal/pages"
)

// Prefix is the room before each frame for a driver's own header.
const Prefix = 4

const (
	// receiveSize is the memory that a Spool sets aside for receiving: a frame and some of the next.
	receiveSize = 320 << 10
	sendSize    = 576 << 10
	// MaxParts bounds the frames and tails in a Spool.
	MaxParts = 16
)

// A Part is a frame, with its Prefix, or a tail.
type Part struct {
	Bytes []byte
	Tail  bool
}

// A Spool holds a link's memory and the parts that it has yet to send. A socket mostly takes
// them at once, so the spool starts over whenever it is empty, and stays in the cache.
type Spool struct {
	Parts   ring.Ring[Part]
	Receive []byte
	memory  []byte
	used    int
}

// Open maps the memory, which costs nothing until it is used.
func (s *Spool) Open() (err error) {
	if s.memory, err = pages.Map(sendSize + receiveSize); err == nil {
		s.Receive = s.memory[sendSize:]
	}
	return err
}

// Reserve is that of [driver.Link].
func (s *Spool) Reserve(least int) []byte {
	if s.Parts.Len() == 0 {
		s.used = 0
	}
	start := s.used + Prefix
	if s.Parts.Len()+2 > MaxParts || start+least > sendSize {
		return nil
	}
	return s.memory[start:min(start+Limits.Frame, sendSize)]
}

// Commit is that of [driver.Link]. It returns the frame's prefix.
func (s *Spool) Commit(size int, tail driver.Buffer) []byte {
	frame := s.memory[s.used : s.used+Prefix+size]
	s.used += len(frame)
	s.Parts.Push(Part{Bytes: frame})
	if tail.Len() > 0 {
		s.Parts.Push(Part{Bytes: tail.Bytes(), Tail: true})
	}
	return frame[:Prefix]
}

// Rest gives back the pages for sending, if they hold nothing. No room may be reserved.
func (s *Spool) Rest() {
	if s.Parts.Len() == 0 {
		pages.Discard(s.memory[:sendSize])
	}
}

// Close frees the memory.
func (s *Spool) Close() error { return pages.Unmap(s.memory) }
