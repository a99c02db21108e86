package card

import (
	"unsafe"

	"github.com/weft/weft/endpoint/internal/driver"
)

// The area of a link: slots for receives and for sends, then headers, then the word that
// flush reads land in. It comes to just under 256 KiB.
const (
	slotSize     = 8192 + 256 // two pages of payload and the headers of every layer
	receiveSlots = 18
	sendSlots    = 12
	creditSlots  = 32
	wordSize     = 8

	sendsAt   = receiveSlots * slotSize
	creditsAt = sendsAt + sendSlots*slotSize
	wordAt    = creditsAt + creditSlots*headerSize
	areaSize  = wordAt + wordSize
)

// area is registered memory. It is on the Go heap, so that a frame that is still held when
// its link closes stays readable.
type area struct {
	memory []byte
	key    uint64
}

// A slot is an offset into the area.
type slot int32

func (a *area) bytes(s slot, size int) []byte { return a.memory[s : int(s)+size : int(s)+size] }

func (a *area) request(op driver.Opcode, s slot, size int) driver.Request {
	return driver.Request{Op: op, Addr: uintptr(unsafe.Pointer(&a.memory[s])), Len: uint32(size), LocalKey: a.key}
}
