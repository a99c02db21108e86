//go:build linux || darwin

package socket

import (
	"fmt"
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/endpoint/internal/waker"
)

// errUnsupported is nil on the systems that have a link.
var errUnsupported error

const (
	// readAhead is how far past the current frame a read goes.
	readAhead = 16 << 10
	// No socket is full with smallBuffer, and by default none may be set to more than maxSetBuffer.
	smallBuffer, maxSetBuffer = 4 << 10, 400 << 10
	// packetCost is what the kernel counts for a packet beside its bytes.
	packetCost = 1 << 10
)

type link struct {
	socket   waker.Socket
	spool    spool
	inlet    inlet
	status   driver.Status
	writeErr error // held back until what the peer had sent has been read

	refused  bool // a Reserve, since when the spool has not emptied
	full     bool // the last write found the socket so
	drained  bool // the last Poll found it empty
	doubtful bool // or else a tail faulted, which only another read can tell
	cramped  bool // a Takes since then found it nearly full
	room     int  // what the kernel is sure to take still

	received, written, delivered uint64
}

func newLink(conn *net.TCPConn) (driver.Link, error) {
	l := &link{drained: true, room: smallBuffer} // arming it for the first time shows what is there
	if err := l.socket.Adopt(conn); err != nil {
		return nil, fmt.Errorf("take over a socket: %w", err)
	}
	return l, nil
}

func (l *link) Limits() driver.Limits { return limits }

func (l *link) Reserve(least int) []byte {
	room := l.spool.Reserve(least)
	if room == nil && l.Flush() {
		room = l.spool.Reserve(least)
	}
	l.refused = room == nil
	return room
}

func (l *link) Commit(size int, tail driver.Buffer) {
	l.spool.Commit(size, tail)
	l.room = max(l.room-size-tail.Len()-packetCost, 0)
}

// Takes asks the kernel only when what it last said has been used up.
func (l *link) Takes(size int) int {
	if l.room < size {
		if l.room = 0; l.Flush() {
			l.room = sendRoom(l.socket.FD)
		}
	}
	l.cramped = l.room == 0
	return min(size, l.room)
}

func (l *link) Pending() int { return l.spool.frames }

func (l *link) Flush() bool {
	parts := &l.spool.parts
	for parts.Len() > 0 && !l.full && l.writeErr == nil {
		var vector [maxParts][]byte
		size := 0
		for i := range parts.Len() {
			vector[i] = parts.At(i).bytes
			size += len(vector[i])
		}
		n, errno := write(l.socket.FD, vector[:parts.Len()])
		switch errno {
		case 0:
			tails := l.spool.Sent(n)
			l.status.TailsSent += tails
			l.status.Moved = l.status.Moved || tails > 0
			l.written += uint64(n)
			l.full = n < size && !parts.At(0).lent // a tail may have faulted instead, and then no event follows
		case unix.EAGAIN:
			l.full = true
		case unix.EINTR:
		default:
			l.writeErr = os.NewSyscallError("write", errno)
		}
	}
	return parts.Len() == 0
}

func (l *link) Poll() driver.Status {
	l.socket.Clear()
	written := l.written
	l.full, l.drained, l.doubtful, l.cramped = false, false, false, false
	if l.Flush() && l.refused {
		l.status.Moved, l.refused = true, false
	}
	for l.inlet.Hungry() && l.status.Err == nil && !l.drained {
		l.read()
	}
	status := l.status
	l.status = driver.Status{Err: status.Err}
	status.Moved = status.Moved || l.written != written
	l.inlet.Report(&status)
	return status
}

func (l *link) read() {
	tail, own := l.inlet.Rooms(readAhead)
	n, errno := read(l.socket.FD, tail, own)
	switch {
	case errno == unix.EAGAIN:
		l.drained, l.status.Err = true, l.writeErr
	case errno == unix.EINTR:
	case errno != 0:
		l.status.Err = os.NewSyscallError("read", errno)
	case n == 0:
		l.status.Err = io.EOF
	default:
		l.inlet.Filled(n)
		l.received += uint64(n)
		l.drained, l.status.Moved = n < len(tail)+len(own), true
		l.doubtful = n < len(tail)
	}
}

func (l *link) Next() []byte { return l.inlet.Next() }

func (l *link) Release(tail driver.Buffer) { l.inlet.Release(tail) }

func (l *link) Arm(w *waker.Waker) (quiet bool) {
	if l.status != (driver.Status{}) || l.writeErr != nil || !l.drained || l.doubtful || !l.inlet.Hungry() || l.refused && l.spool.frames == 0 {
		return false
	}
	interest := waker.Readable
	if l.spool.frames > 0 || l.cramped {
		interest |= waker.Writable
	}
	l.inlet.Rest()
	quiet, l.status.Err = l.socket.Arm(w, interest)
	return quiet
}

func (l *link) Rest() {
	l.inlet.Rest()
	l.spool.parts.Shrink()
}

func (l *link) ReclaimTails() {
	l.spool.Reclaim()
	l.status.TailsSent = 0
}

func (l *link) MoveTail(to driver.Buffer) { l.inlet.MoveTail(to) }

func (l *link) Unsent(b *byte) bool { return l.spool.Holds(b) }

func (l *link) Partial() []byte { return l.inlet.Partial() }

// MakeLastRoom lets the kernel's buffer grow. Where it is at its limit, the last packet in it mostly has room.
func (l *link) MakeLastRoom() {
	if l.written > smallBuffer {
		if size, err := unix.GetsockoptInt(l.socket.FD, unix.SOL_SOCKET, unix.SO_SNDBUF); err == nil && size < maxSetBuffer {
			_ = unix.SetsockoptInt(l.socket.FD, unix.SOL_SOCKET, unix.SO_SNDBUF, size) // which the kernel doubles
		}
	}
	l.full = false
}

func (l *link) Meter() driver.Meter {
	if l.delivered != l.written {
		if held, err := unacknowledged(l.socket.FD); err == nil {
			l.delivered = l.written - min(uint64(held), l.written)
		}
	}
	return driver.Meter{Received: l.received, Sent: l.spool.total, Delivered: l.delivered}
}

func (l *link) Close() error {
	l.inlet.Drop()
	l.spool.Drop()
	return l.socket.Close()
}
