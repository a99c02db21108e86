package ofi

import (
	"errors"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"
)

// A door is the socket behind a TCP provider's listener, which needs help with all but a prompt and
// whole request. The provider waits for the rest of one without limit, forgets the socket
// if that fails, and reads freed memory if one comes after its listener has been closed.
type door struct {
	fd   int
	addr netip.AddrPort
}

// findDoor also bounds the wait for the rest of a request, since accepted sockets inherit that.
func findDoor(addr netip.AddrPort) (*door, error) {
	for _, fd := range socketsAt(addr) {
		if listening, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN); listening != 0 {
			return &door{fd, addr}, os.NewSyscallError("setsockopt", unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &unix.Timeval{Usec: 1}))
		}
	}
	return nil, errors.New("the provider's listening socket is not among this process's descriptors")
}

// shut makes the listener safe to close, and calls turnAway at least once. That must let the
// provider make progress, and answer every request. A nil door does only that.
func (d *door) shut(turnAway func()) {
	if d == nil {
		turnAway()
		return
	}
	// The provider leaves a socket blocking until it belongs to an endpoint; with io_uring, for good.
	callers := map[int]uint64{}
	for _, fd := range socketsAt(d.addr) {
		if blocks(fd) && !blocks(d.fd) {
			callers[fd] = inode(fd)
		}
	}
	_ = unix.Shutdown(d.fd, unix.SHUT_RD) // no more are accepted; it cannot fail on a listener
	turnAway()
	for fd, was := range callers {
		if inode(fd) == was && blocks(fd) {
			_ = unix.Shutdown(fd, unix.SHUT_RDWR) // the provider reads its end; the caller may have gone
			turnAway()
		}
		if inode(fd) == was && blocks(fd) {
			_ = unix.Close(fd) // forgotten
		}
	}
}

func blocks(fd int) bool {
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	return err == nil && flags&unix.O_NONBLOCK == 0
}

// inode returns 0 for a descriptor that is not a socket's.
func inode(fd int) uint64 {
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFSOCK {
		return 0
	}
	return stat.Ino
}

// maxGap ends the search. A new descriptor takes the lowest free number, so it follows no long gap.
const maxGap = 1024

// socketsAt needs no descriptor itself, since a shortage of them is one reason to close a listener.
func socketsAt(addr netip.AddrPort) (found []int) {
	for fd, last := 0, 0; fd < last+maxGap; fd++ {
		name, err := unix.Getsockname(fd)
		if err != unix.EBADF {
			last = fd
		}
		var bound netip.AddrPort
		switch name := name.(type) {
		case *unix.SockaddrInet4:
			bound = netip.AddrPortFrom(netip.AddrFrom4(name.Addr), uint16(name.Port))
		case *unix.SockaddrInet6:
			bound = netip.AddrPortFrom(netip.AddrFrom16(name.Addr), uint16(name.Port))
		}
		if bound.Port() != addr.Port() || bound.Addr().Is4() != addr.Addr().Is4() ||
			bound.Addr() != addr.Addr().WithZone("") && !addr.Addr().IsUnspecified() {
			continue
		}
		if kind, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE); kind == unix.SOCK_STREAM {
			found = append(found, fd)
		}
	}
	return found
}
