package tcpcommon

import (
	"encoding/binary"

	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/endpoint/internal/ring"
	"github.com/weft/weft/internal/pages"
)

// A link carries one stream of bytes each way: a frame behind its 32-bit size, and a tail straight behind its frame.
const prefix = 4

const (
	spoolSize = 576 << 10
	// MaxParts bounds the frames and tails in a Spool.
	MaxParts = 16
)

// A Part is a frame, with its size, or a tail.
type Part struct {
	Bytes []byte
	Tail  bool
}

// A Spool holds the parts that a link has yet to send. A socket mostly takes
// them at once, so the spool starts over whenever it is empty, and stays in the cache.
type Spool struct {
	Parts  ring.Ring[Part]
	memory []byte
	used   int
}

// Open maps the memory, which costs nothing until it is used.
func (s *Spool) Open() (err error) {
	s.memory, err = pages.Map(spoolSize)
	return err
}

// Reserve is that of [driver.Link].
func (s *Spool) Reserve(least int) []byte {
	if s.Parts.Len() == 0 {
		s.used = 0
	}
	start := s.used + prefix
	if s.Parts.Len()+2 > MaxParts || start+least > spoolSize {
		return nil
	}
	return s.memory[start:min(start+Limits.Frame, spoolSize)]
}

// Commit is that of [driver.Link].
func (s *Spool) Commit(size int, tail driver.Buffer) {
	frame := s.memory[s.used : s.used+prefix+size]
	binary.LittleEndian.PutUint32(frame, uint32(size))
	s.used += len(frame)
	s.Parts.Push(Part{Bytes: frame})
	if tail.Len() > 0 {
		s.Parts.Push(Part{Bytes: tail.Bytes(), Tail: true})
	}
}

// Rest gives back the pages, if they hold nothing. No room may be reserved.
func (s *Spool) Rest() {
	if s.Parts.Len() == 0 {
		pages.Discard(s.memory)
	}
}

// Close frees the memory.
func (s *Spool) Close() error { return pages.Unmap(s.memory) }
