package endpoint

import (
	"errors"
	"io"
	"net"
	"os"

	"github.com/weft/weft/endpoint/internal/handshake"
	"github.com/weft/weft/endpoint/internal/progress"
	"github.com/weft/weft/endpoint/internal/protocol"
)

// Causes to match with errors.Is. Others are [net.ErrClosed] after a Close on this side,
// [mr.ErrAccess], [io.ErrShortBuffer] and the context's error.
var (
	// ErrPeerLost means that the connection has ended: the peer died, fell silent, broke
	// the protocol or closed it.
	ErrPeerLost = protocol.ErrPeerLost
	// ErrPeerClosed is the ErrPeerLost of a peer that called Close. Recv gives io.EOF instead.
	ErrPeerClosed = protocol.ErrPeerClosed
	// ErrUnmatched ends a receive that would otherwise deadlock: for half of PeerTimeout the
	// sender has been held up by earlier messages that nobody receives and that exceed
	// Config.EarlyBytes. Nothing is lost, and the Conn stays usable: see [Conn.DiscardTagged].
	ErrUnmatched = protocol.ErrUnmatched
	// ErrBatchRunning refuses to start, change or await twice a batch that is running.
	ErrBatchRunning = progress.ErrBatchRunning
	// ErrNoPath means that no allowed transport works. The message gives the reason for each.
	ErrNoPath = handshake.ErrNoPath
	// ErrIncompatible means that the other end is not weft, is another version of it, or
	// differs about TLS or streams.
	ErrIncompatible = handshake.ErrIncompatible
)

// BatchError says which operation of a batch failed: Index counts from 0 in the order of
// building, Op names its kind and Err is the cause. Find it with errors.As.
type BatchError = protocol.BatchError

// Error is the type of every error but io.EOF, and those of streams, which are [*net.OpError]. It is a [net.Error].
type Error struct {
	Op   string
	Addr string // the peer or the address, if there is one
	Err  error
}

// Error names the operation, the peer and the cause.
func (e *Error) Error() string {
	if e.Addr == "" {
		return "weft: " + e.Op + ": " + e.Err.Error()
	}
	return "weft: " + e.Op + " " + e.Addr + ": " + e.Err.Error()
}

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }

// Timeout reports whether a deadline passed.
func (e *Error) Timeout() bool {
	var timeout net.Error
	return errors.Is(e.Err, os.ErrDeadlineExceeded) || errors.As(e.Err, &timeout) && timeout.Timeout()
}

// Temporary is Timeout, for [net.Error].
func (e *Error) Temporary() bool { return e.Timeout() }

func wrap(op, addr string, err error) error {
	if err == nil || err == io.EOF {
		return err
	}
	return &Error{op, addr, err}
}
