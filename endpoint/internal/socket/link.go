//go:build linux || darwin

package socket

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/endpoint/internal/bell"
	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/endpoint/internal/tcpcommon"
	"github.com/weft/weft/internal/pages"
	"github.com/weft/weft/internal/unwind"
)

// errUnsupported is nil on the systems that have a link.
var errUnsupported error

// readAhead is how far past the current frame a read goes. What it takes of a tail is copied twice.
const readAhead = 16 << 10

// A link writes each frame behind its 32-bit size, and a tail straight behind its frame.
// Its socket is not in Go's netpoller: see package bell.
type link struct {
	fd        int
	resources unwind.Stack
	spool     tcpcommon.Spool
	bell      *bell.Bell
	status    driver.Status
	writeErr  error // held back until what the peer had sent has been read

	vector     [8][]byte // the most that unix.Writev takes without allocating
	start, end int       // the unread part of spool.Receive
	tail       []byte    // what is still to land
	refused    bool      // a Reserve, since when the spool has not emptied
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
	return l, l.resources.Keep(&l.spool, l.spool.Open())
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

func (l *link) Commit(size int, tail driver.Buffer) {
	binary.LittleEndian.PutUint32(l.spool.Commit(size, tail), uint32(size))
}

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
	if l.tail != nil {
		l.landed(l.read(l.tail))
	}
	if l.tail == nil {
		l.fill()
	}
	status := l.status
	l.status = driver.Status{Err: status.Err}
	return status
}

func (l *link) read(p []byte) int {
	if l.status.Err != nil {
		return 0
	}
	n, err := unix.Read(l.fd, p)
	switch {
	case n > 0:
		l.status.Moved = true
		return n
	case err == nil:
		l.status.Err = io.EOF
	case err == unix.EAGAIN:
		l.status.Err = l.writeErr
	case err != unix.EINTR:
		l.status.Err = err
	}
	return 0
}

func (l *link) landed(n int) {
	if l.tail = l.tail[n:]; len(l.tail) == 0 {
		l.tail, l.status.TailLanded, l.status.Moved = nil, true, true
	}
}

// frameEnd returns where the current frame ends, as far as is known.
func (l *link) frameEnd() int {
	if l.end-l.start < tcpcommon.Prefix {
		return l.start + tcpcommon.Prefix + 1
	}
	size := binary.LittleEndian.Uint32(l.spool.Receive[l.start:])
	if size == 0 || size > uint32(tcpcommon.Limits.Frame) {
		l.status.Err, l.end = fmt.Errorf("the peer sent a frame of %d bytes", size), l.start
		return l.frameEnd()
	}
	return l.start + tcpcommon.Prefix + int(size)
}

// fill reads towards the end of the current frame.
func (l *link) fill() {
	for l.frameEnd() > l.end {
		if l.start > 0 {
			l.start, l.end = 0, copy(l.spool.Receive, l.spool.Receive[l.start:l.end])
		}
		n := l.read(l.spool.Receive[l.end : l.frameEnd()+readAhead])
		if l.end += n; n == 0 {
			return
		}
	}
	l.status.Moved = true
}

func (l *link) Next() []byte {
	if end := l.frameEnd(); end <= l.end && l.tail == nil && !l.status.TailLanded {
		return l.spool.Receive[l.start+tcpcommon.Prefix : end]
	}
	return nil
}

func (l *link) Release(tail driver.Buffer) {
	l.start = l.frameEnd()
	if tail.Len() > 0 {
		l.tail = tail.Bytes()
		n := copy(l.tail, l.spool.Receive[l.start:l.end])
		l.start += n
		l.landed(n)
	}
}

func (l *link) Arm(b *bell.Bell) bool {
	if l.status != (driver.Status{}) || l.writeErr != nil || l.Next() != nil || l.refused && l.spool.Parts.Len() == 0 {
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
	if l.start == l.end {
		pages.Discard(l.spool.Receive)
	}
}

func (l *link) Close() error {
	if l.bell != nil {
		l.bell.Forget(l.fd)
	}
	return l.resources.Close()
}
