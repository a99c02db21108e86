package endpoint

import "net"

// unknownAddr stands for an address that a program's own connection or listener does not give.
type unknownAddr struct{}

func (unknownAddr) Network() string { return "unknown" }
func (unknownAddr) String() string  { return "unknown" }

func orUnknown(addr net.Addr) net.Addr {
	if addr == nil {
		return unknownAddr{}
	}
	return addr
}

// A foreignAddr gives an identity to an address that is neither TCP's nor a Unix socket's.
type foreignAddr struct{ net.Addr }

// uniqueCopy returns addr as a pointer that no other connection has.
func uniqueCopy(addr net.Addr) net.Addr {
	switch addr := addr.(type) {
	case *net.TCPAddr:
		if addr != nil {
			return new(*addr)
		}
	case *net.UnixAddr:
		if addr != nil {
			return new(*addr)
		}
	}
	return &foreignAddr{orUnknown(addr)}
}

// mayBeUniqueCopy keeps other types, which need not be comparable, from being used as keys.
func mayBeUniqueCopy(addr net.Addr) bool {
	switch addr.(type) {
	case *net.TCPAddr, *net.UnixAddr, *foreignAddr:
		return true
	}
	return false
}
