package handshake

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/weft/weft/endpoint/internal/secure"
)

// protocolVersion is that of the handshake, the records and the drivers' framing together.
// An addition that an older peer may ignore takes a new tag instead.
const protocolVersion = 4

// ErrIncompatible reports a peer that is not weft, is another version of it, or is set up for something else.
var ErrIncompatible = errors.New("incompatible peer")

const (
	magic = "weft"
	// The preamble ends a line, so that a server of some text protocol answers at once.
	lineEnd      = "\r\n"
	preambleSize = len(magic) + 2 + 1 + len(lineEnd)
)

func appendPreamble(b []byte, level secure.Level) []byte {
	b = binary.LittleEndian.AppendUint16(append(b, magic...), protocolVersion)
	return append(append(b, byte(level)), lineEnd...)
}

// readPreamble stops at the first byte that cannot be weft's. It reads into scratch.
func readPreamble(r io.Reader, scratch []byte, level secure.Level) error {
	got := slices.Grow(scratch[:0], preambleSize)
	for len(got) < preambleSize {
		n, err := r.Read(got[len(got):preambleSize])
		if got = got[:len(got)+n]; !bytes.HasPrefix([]byte(magic), got[:min(len(got), len(magic))]) {
			return fmt.Errorf("%w: it does not speak weft (it began with %q): check the address and the port", ErrIncompatible, got)
		}
		if err != nil && len(got) < preambleSize {
			return fmt.Errorf("no greeting from the peer (is a weft listener at that address?): %w", unexpected(err))
		}
	}
	switch version := binary.LittleEndian.Uint16(got[len(magic):]); {
	case version != protocolVersion:
		return fmt.Errorf("%w: it speaks version %d of the protocol and this side version %d: run the same release of weft on both", ErrIncompatible, version, protocolVersion)
	case !bytes.Equal(got, appendPreamble(make([]byte, 0, preambleSize), level)):
		return levelsDiffer(level, secure.Level(got[len(magic)+2]))
	}
	return nil
}

func levelsDiffer(mine, theirs secure.Level) error {
	return fmt.Errorf("%w: this side has %v and the peer %v: use the same setting on both", ErrIncompatible, mine, theirs)
}

// unexpected keeps the end of the connection from being taken for an orderly io.EOF.
func unexpected(err error) error {
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("the peer hung up: %w", io.ErrUnexpectedEOF)
	}
	return err
}
