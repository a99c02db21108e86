// Package sysinfo reads what the host says of its devices and network interfaces.
//
// A container may hide sysfs, so a file that cannot be read only means "unknown".
package sysinfo

import (
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// Text returns the sysfs attribute at the joined path, or "" if it is unknown.
func Text(path ...string) string {
	text, _ := os.ReadFile(filepath.Join(path...))
	return strings.TrimSpace(string(text))
}

// Number is Text for a decimal number. It returns -1 if that is unknown.
func Number(path ...string) int {
	value, err := strconv.Atoi(Text(path...))
	if err != nil {
		return -1
	}
	return value
}

// NUMANode returns the node of the device whose sysfs folder is at the joined path, or -1.
func NUMANode(path ...string) int { return Number(filepath.Join(path...), "device/numa_node") }

// Prefixes returns the addresses of link, each with its subnet.
func Prefixes(link net.Interface) (prefixes []netip.Prefix, err error) {
	addrs, err := link.Addrs()
	for _, addr := range addrs {
		if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
			prefixes = append(prefixes, prefix)
		}
	}
	return prefixes, err
}

// ZoneIndex returns the index of the interface that an IPv6 zone names by number or by name.
// For an unknown one it returns 0, with which no link-local address can be used.
func ZoneIndex(zone string) uint32 {
	if index, err := strconv.ParseUint(zone, 10, 32); err == nil || zone == "" {
		return uint32(index)
	}
	if link, err := net.InterfaceByName(zone); err == nil {
		return uint32(link.Index)
	}
	return 0
}
