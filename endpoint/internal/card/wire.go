package card

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/weft/weft/endpoint/internal/driver"
)

var little = binary.LittleEndian

var errProtocol = errors.New("the peer broke the card protocol")

func violation(format string, args ...any) error {
	return fmt.Errorf("%w with %s", errProtocol, fmt.Sprintf(format, args...))
}

// A position numbers the sends in one direction, and so the receives that they fill. It wraps.
type position uint32

// after returns how far p is ahead of q.
func (p position) after(q position) int { return int(int32(p - q)) }

type kind uint8

const (
	kindCredit kind = iota // a header alone
	kindFrame
	kindChunk // part of a tail
)

// A route is the way that a tail takes.
type route uint8

const (
	noRoute route = iota
	direct        // from buffer to buffer
	chunked       // through the frame areas
)

// A header starts every send but padding and direct tails.
type header struct {
	kind     kind
	offer    route    // how the sender can send this frame's tail; if direct, it awaits a grant
	grant    route    // answers the offer of the other side
	limit    position // the receives that the sender has posted
	tailSize uint32
	grantAt  position // the receive that is the destination of a direct grant
}

const headerSize = 16

func (h *header) put(b []byte) {
	b[0], b[1], b[2], b[3] = byte(h.kind), byte(h.offer), byte(h.grant), 0
	little.PutUint32(b[4:], uint32(h.limit))
	little.PutUint32(b[8:], h.tailSize)
	little.PutUint32(b[12:], uint32(h.grantAt))
}

func parseHeader(b []byte) (header, error) {
	if len(b) < headerSize {
		return header{}, violation("a send of %d bytes", len(b))
	}
	h := header{
		kind: kind(b[0]), offer: route(b[1]), grant: route(b[2]),
		limit: position(little.Uint32(b[4:])), tailSize: little.Uint32(b[8:]), grantAt: position(little.Uint32(b[12:])),
	}
	if h.kind > kindChunk || h.offer > chunked || h.grant > chunked ||
		(h.kind == kindCredit) != (len(b) == headerSize) || (h.offer == noRoute) != (h.tailSize == 0) {
		return header{}, violation("the header %x on %d bytes", b[:headerSize], len(b))
	}
	return h, nil
}

// terms are what one half tells the other, ahead of its queue's address.
type terms struct {
	receives int
	maxSend  int
	oneSided bool
	flush    driver.RemoteKey // a word that the peer may read
}

const termsSize = 23

func (t terms) append(b []byte) []byte {
	var oneSided byte
	if t.oneSided {
		oneSided = 1
	}
	b = little.AppendUint16(append(b, oneSided), uint16(t.receives))
	b = little.AppendUint32(b, uint32(t.maxSend))
	return little.AppendUint64(little.AppendUint64(b, t.flush.Base), t.flush.Key)
}

func parseTerms(b []byte) (t terms, rest []byte, err error) {
	if len(b) < termsSize {
		return terms{}, nil, violation("an address of %d bytes", len(b))
	}
	t = terms{
		oneSided: b[0] == 1, receives: int(little.Uint16(b[1:])), maxSend: int(min(little.Uint32(b[3:]), driver.MaxPiece)),
		flush: driver.RemoteKey{Base: little.Uint64(b[7:]), Key: little.Uint64(b[15:])},
	}
	if t.receives < minReceives || t.receives > receiveSlots || t.maxSend < minSend {
		return terms{}, nil, violation("an offer of %d receives and sends of %d bytes", t.receives, t.maxSend)
	}
	return t, b[termsSize:], nil
}
