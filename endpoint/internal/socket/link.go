//go:build linux || darwin

package socket

import (
	"errors"
	"fmt"
	"io"
	"net"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/endpoint/internal/bell"
	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/endpoint/internal/tcpcommon"
	"github.com/weft/weft/internal/unwind"
)

// errUnsupported is nil on the systems that have a link.
var errUnsupported error

// readAhead is how far past the current frame a read goes.
const readAhead = 16 << 10

// A link's socket is not in Go's netpoller: see package bell.
type link struct {
	fd        int
	resources unwind.Stack
	spool     tcpcommon.Spool
	inlet     tcpcommon.Inlet
	bell      *bell.Bell
	status    driver.Status
	writeErr  error // held back until what the peer had sent has been read

	vector  [8][]byte // the most that unix.Writev takes without allocating
	refused bool      // a Reserve, since when the spool has not emptied
}

func newLink(conn *net.TCPConn) (_ driver.Link, err error) {
	defer func() { _ = conn.Close() }() // the socket lives on in the copy
	l := &link{}
	defer l.resources.CloseIf(&err)
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	var dupErr error
	err = raw.Control(func(fd uintptr) { l.fd, dupErr = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	if err = errors.Join(err, dupErr); err != nil {
		return nil, fmt.Errorf("take over a socket: %w", err)
	}
	l.resources.Push(func() error { return unix.Close(l.fd) })
	return l, errors.Join(l.resources.Keep(&l.spool, l.spool.Open()), l.resources.Keep(&l.inlet, l.inlet.Open()))
}

func (l *link) Limits() driver.Limits { return tcpcommon.Limits }

func (l *link) Reserve(least int) []byte {
	room := l.spool.Reserve(least)
	if room == nil && l.Flush() {
		room = l.spool.Reserve(least)
	}
	l.refused = room == nil
	return room
}

func (l *link) Commit(size int, tail driver.Buffer) { l.spool.Commit(size, tail) }

func (l *link) Flush() bool {
	parts := &l.spool.Parts
	for parts.Len() > 0 && l.writeErr == nil {
		vector := l.vector[:min(parts.Len(), len(l.vector))]
		for i := range vector {
			vector[i] = parts.At(i).Bytes
		}
		n, err := unix.Writev(l.fd, vector)
		clear(vector)
		if err != nil {
			if err != unix.EAGAIN && err != unix.EINTR {
				l.writeErr = err
			}
			return false
		}
		for n > 0 {
			part := parts.At(0)
			if n < len(part.Bytes) {
				part.Bytes = part.Bytes[n:]
				l.status.Moved = true
				return false
			}
			n -= len(part.Bytes)
			if parts.Pop().Tail {
				l.status.TailsSent++
				l.status.Moved = true
			}
		}
	}
	return parts.Len() == 0
}

func (l *link) Poll() driver.Status {
	if l.spool.Parts.Len() > 0 && l.Flush() || l.refused && l.spool.Parts.Len() == 0 {
		l.status.Moved, l.refused = true, false
	}
	for l.inlet.Hungry() && l.status.Err == nil && l.read() {
	}
	status := l.status
	l.status = driver.Status{Err: status.Err}
	l.inlet.Report(&status)
	return status
}

// read reports whether more bytes may be waiting.
func (l *link) read() bool {
	tail, own := l.inlet.Rooms(readAhead)
	l.vector[0], l.vector[1] = tail, own
	n, err := unix.Readv(l.fd, l.vector[:2])
	l.vector[0] = nil
	switch {
	case n > 0:
		l.status.Moved = true
		l.inlet.Filled(n)
	case err == nil:
		l.status.Err = io.EOF
	case err == unix.EAGAIN:
		l.status.Err = l.writeErr
	case err != unix.EINTR:
		l.status.Err = err
	}
	return n == len(tail)+len(own)
}

func (l *link) Next() []byte { return l.inlet.Next() }

func (l *link) Release(tail driver.Buffer) { l.inlet.Release(tail) }

func (l *link) Arm(b *bell.Bell) bool {
	if l.status != (driver.Status{}) || l.writeErr != nil || !l.inlet.Hungry() || l.refused && l.spool.Parts.Len() == 0 {
		return false
	}
	interest := bell.Readable
	if l.spool.Parts.Len() > 0 {
		interest |= bell.Writable
	}
	l.bell = b
	l.status.Err = b.Watch(l.fd, interest)
	return l.status.Err == nil
}

func (l *link) Rest() {
	l.spool.Rest()
	l.inlet.Rest()
}

func (l *link) Close() error {
	if l.bell != nil {
		l.bell.Forget(l.fd)
	}
	return l.resources.Close()
}
