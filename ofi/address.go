package ofi

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"net/netip"
	"strconv"
	"strings"
	"unicode"

	"github.com/weft/weft/cgo/fi"
	"github.com/weft/weft/internal/sysinfo"
)

// An Address names an endpoint or listener in its provider's own format. Send it to a
// peer by any means.
type Address []byte

// The layout of Linux's sockaddr_in and sockaddr_in6.
const (
	familyIPv4, sizeIPv4 = 2, 16
	familyIPv6, sizeIPv6 = 10, 28
)

// IPAddress returns the address that providers on IP use for addr. Port 0 asks for any
// free port. It returns nil if addr is not valid.
func IPAddress(addr netip.AddrPort) Address {
	ip := addr.Addr().Unmap()
	var a Address
	switch {
	case ip.Is4():
		a = make(Address, sizeIPv4)
		binary.NativeEndian.PutUint16(a, familyIPv4)
		copy(a[4:], ip.AsSlice())
	case ip.Is6():
		a = make(Address, sizeIPv6)
		binary.NativeEndian.PutUint16(a, familyIPv6)
		copy(a[8:], ip.AsSlice())
		binary.NativeEndian.PutUint32(a[24:], sysinfo.ZoneIndex(ip.Zone()))
	default:
		return nil
	}
	binary.BigEndian.PutUint16(a[2:], addr.Port())
	return a
}

// NamedAddress returns the address that shm uses for a name such as "fi_ns://worker-1".
func NamedAddress(name string) Address { return Address(name + "\x00") }

// AddrPort reverses IPAddress, with the zone as a number. It reports whether a is on IP.
func (a Address) AddrPort() (netip.AddrPort, bool) {
	var ip netip.Addr
	switch {
	case len(a) == sizeIPv4 && binary.NativeEndian.Uint16(a) == familyIPv4:
		ip = netip.AddrFrom4([4]byte(a[4:]))
	case len(a) == sizeIPv6 && binary.NativeEndian.Uint16(a) == familyIPv6:
		ip = netip.AddrFrom16([16]byte(a[8:]))
		if zone := binary.NativeEndian.Uint32(a[24:]); zone != 0 {
			ip = ip.WithZone(strconv.FormatUint(uint64(zone), 10))
		}
	default:
		return netip.AddrPort{}, false
	}
	return netip.AddrPortFrom(ip, binary.BigEndian.Uint16(a[2:])), true
}

// name reverses NamedAddress.
func (a Address) name() (string, bool) {
	text, _, terminated := bytes.Cut(a, []byte{0})
	name := string(text)
	unprintable := func(r rune) bool { return r > unicode.MaxASCII || !unicode.IsPrint(r) }
	return name, terminated && strings.Contains(name, "://") && !strings.ContainsFunc(name, unprintable)
}

// String returns host:port, a name, or else hexadecimal digits.
func (a Address) String() string {
	if addr, ok := a.AddrPort(); ok {
		return addr.String()
	}
	if name, ok := a.name(); ok {
		return name
	}
	return hex.EncodeToString(a)
}

// format returns libfabric's name for the format of a, or 0 if it is a provider's own.
func (a Address) format() uint32 {
	if addr, ok := a.AddrPort(); ok {
		if addr.Addr().Is4() {
			return fi.FormatIPv4
		}
		return fi.FormatIPv6
	}
	if _, ok := a.name(); ok {
		return fi.FormatString
	}
	return 0
}

// checkAddress refuses an address that i's provider would misread.
func (i *Info) checkAddress(a Address) error {
	fits := len(a) > 0 && len(a) <= fi.MaxAddress
	switch want := i.native.AddressFormat; want {
	case fi.FormatIPv4, fi.FormatIPv6, fi.FormatString:
		fits = fits && a.format() == want
	case fi.FormatSockaddr:
		fits = a.format() == fi.FormatIPv4 || a.format() == fi.FormatIPv6
	}
	if !fits {
		return invalid("address %.80q is not in the format of %v", a, i)
	}
	return nil
}
