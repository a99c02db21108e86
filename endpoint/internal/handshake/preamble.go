package handshake

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// protocolVersion is that of the handshake, the records and the drivers' framing together.
const protocolVersion = 1

// ErrIncompatible reports a peer that is not weft, is another version of it, or is set up for something else.
var ErrIncompatible = errors.New("incompatible peer")

const (
	magic = "weft"
	// The preamble ends a line, so that a server of some text protocol answers at once.
	lineEnd      = "\r\n"
	preambleSize = len(magic) + 2 + 1 + len(lineEnd)
	// maxMessage is several times what 32 rails need.
	maxMessage = 256 << 10
)

func preamble(secure bool) []byte {
	b := binary.LittleEndian.AppendUint16([]byte(magic), protocolVersion)
	if secure {
		return append(append(b, 1), lineEnd...)
	}
	return append(append(b, 0), lineEnd...)
}

// readPreamble stops at the first byte that cannot be weft's.
func readPreamble(r io.Reader, secure bool) error {
	got := make([]byte, 0, preambleSize)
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
	case !bytes.Equal(got, preamble(secure)):
		return fmt.Errorf("%w: only one side uses TLS: set Config.HandshakeTLS on both or on neither", ErrIncompatible)
	}
	return nil
}

// unexpected keeps the end of the connection from being taken for an orderly io.EOF.
func unexpected(err error) error {
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("the peer hung up: %w", io.ErrUnexpectedEOF)
	}
	return err
}

// A message is one step of the handshake: JSON behind its 32-bit size.
type message struct {
	Hello   *hello `json:",omitempty"`
	Address []byte `json:",omitempty"`
	Problem string `json:",omitempty"` // why this side cannot go on
}

func writeMessage(w io.Writer, m message) error {
	body, err := json.Marshal(m)
	if err == nil {
		_, err = w.Write(append(binary.LittleEndian.AppendUint32(nil, uint32(len(body))), body...))
	}
	return err
}

// readMessage allocates as bytes arrive, not as they are claimed.
func readMessage(r io.Reader) (m message, err error) {
	var size uint32
	if err := binary.Read(r, binary.LittleEndian, &size); err != nil {
		return m, unexpected(err)
	}
	if size > maxMessage {
		return m, fmt.Errorf("%w: a handshake message of %d bytes; the limit is %d", ErrIncompatible, size, maxMessage)
	}
	var body bytes.Buffer
	if _, err := io.CopyN(&body, r, int64(size)); err != nil {
		return m, unexpected(err)
	}
	if bytes.Count(body.Bytes(), []byte(",")) > maxValues {
		return m, fmt.Errorf("%w: a handshake message with over %d values", ErrIncompatible, maxValues)
	}
	if err := json.Unmarshal(body.Bytes(), &m); err != nil {
		return message{}, fmt.Errorf("%w: a garbled handshake message: %w", ErrIncompatible, err)
	}
	return m, nil
}

// maxValues keeps a short message of empty objects from growing into a large structure.
const maxValues = 4096
