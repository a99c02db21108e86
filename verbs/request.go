package verbs

import (
	"unsafe"

	"github.com/weft/weft/cgo/ibv"
)

// maxBuffers is the most buffers in one request, whatever the device allows.
const maxBuffers = 32

// C reads requests and writes completions in place, so their layout is that of cgo/ibv.
var (
	_ [ibv.SendSize]byte       = [unsafe.Sizeof(SendRequest{})]byte{}
	_ [ibv.RecvSize]byte       = [unsafe.Sizeof(RecvRequest{})]byte{}
	_ [ibv.CompletionSize]byte = [unsafe.Sizeof(Completion{})]byte{}
)

// A Buffer is registered local memory. [Region.Buffer] makes one. The zero Buffer is empty.
type Buffer struct {
	Addr uint64
	Len  uint32
	Key  uint32
}

// A Remote is a place in a peer's memory. Add to Addr to move within its region.
type Remote struct {
	Addr uint64
	Key  uint32
	_    uint32
}

// Opcode is the kind of a [SendRequest].
type Opcode uint8

// The opcodes. Those with an immediate value use up one of the peer's receives to deliver it.
const (
	Write          Opcode = iota // Local to Remote
	WriteImmediate               // likewise, with Immediate
	Send                         // Local to the peer's next receive
	SendImmediate                // likewise, with Immediate
	Read                         // Remote to Local, which on iWARP must grant mr.RemoteWrite
	CompareSwap                  // store Swap if the word at Remote is Operand; the old word goes to Local
	FetchAdd                     // add Operand to the word at Remote; the old word goes to Local
	Invalidate                   // revoke this side's type 2 window with the key Remote.Key
	_                            // binding is Window.Bind
	SendInvalidate               // Send, and revoke the peer's type 2 window with the key Remote.Key
)

// SendFlags modify a [SendRequest].
type SendFlags uint16

// The flags, combined with |. One that does not apply to a request is ignored.
const (
	// Fence holds the request until earlier reads and atomics have finished.
	Fence SendFlags = 1 << iota
	// Signal asks for a completion. A request without one gives one only if it fails, and
	// keeps its place in the queue until that of a later request has been polled.
	Signal
	// Solicit marks the peer's completion as solicited.
	Solicit
	// Inline copies a send or write of up to QPConfig.Inline bytes during the post. The CPU
	// reads Local.Addr and ignores the key, so the memory must be mapped and not a dmabuf.
	Inline
	// More adds the next element's Local to this request. Of that element's other fields,
	// only a further More counts.
	More SendFlags = 1 << 15
)

// A SendRequest is work for the send side of a queue pair. Atomics work on a word of 8 bytes,
// aligned to 8, and need a Local of that size.
type SendRequest struct {
	ID        uint64 // comes back in the completion
	Local     Buffer
	Remote    Remote
	Operand   uint64
	Swap      uint64
	Immediate uint32
	Flags     SendFlags
	Op        Opcode
}

// A RecvRequest is room for one message. On a datagram queue pair the message starts at
// [DatagramHeader].
type RecvRequest struct {
	ID    uint64 // comes back in the completion
	Local Buffer
	More  bool // the next element's Local continues this one
	_     [7]byte
}

// DatagramHeader is the number of bytes that precede a datagram in its receive buffer, and
// that Completion.Len includes.
const DatagramHeader = 40
