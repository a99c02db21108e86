package handshake

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
)

const (
	// maxMessage is several times what 32 rails need.
	maxMessage = 256 << 10
	// maxValues keeps a short message of empty objects from growing into a large structure.
	maxValues = 4096
)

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
