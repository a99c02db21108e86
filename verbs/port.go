package verbs

import (
	"net"
	"net/netip"
	"slices"

	"github.com/weft/weft/internal/sysinfo"
)

// PortInfo describes one port of a device.
type PortInfo struct {
	Number      int // from 1
	Active      bool
	Ethernet    bool   // RoCE or iWARP, not InfiniBand
	GRHRequired bool   // even on InfiniBand, peers must be named by GID
	LID         uint16 // its InfiniBand address
	MTU         int    // in bytes
	MaxMessage  int64  // the most that one request can move, in bytes
	Speed       int64  // bits a second; 0 if unknown
	GIDs        []GIDEntry
	Interfaces  []Interface

	PartitionKeys []PartitionKey // by index; only on InfiniBand
}

// An Interface is a network interface that runs over a port: the Ethernet interface and
// its VLANs, or IP over InfiniBand.
type Interface struct {
	Name  string
	Addrs []netip.Prefix
}

// Ports describes the device's ports as they are now. GID tables follow the host's IP
// addresses, and [GIDChanged] announces a change.
func (d *Device) Ports() ([]PortInfo, error) {
	if !d.gate.Enter() {
		return nil, d.closed("query ports")
	}
	defer d.gate.Leave()
	ports := make([]PortInfo, len(d.info.Ports))
	capacity := 0
	for i := range ports {
		a, err := d.native.QueryPort(i + 1)
		if err != nil {
			return nil, d.fail("query port", err)
		}
		capacity += a.GIDs
		ports[i] = PortInfo{
			Number: i + 1, Active: a.Active, Ethernet: a.Ethernet, GRHRequired: a.GRHRequired, LID: a.LID,
			MTU: a.MTU, MaxMessage: int64(a.MaxMessage), Speed: linkSpeed(d.info.SysfsPath, i+1),
		}
		if !a.Ethernet {
			ports[i].PartitionKeys = partitionKeys(d.info.SysfsPath, i+1)
		}
	}
	entries, err := d.native.QueryGIDs(capacity)
	if err != nil {
		return nil, d.fail("query GID table", err)
	}
	links, _ := net.Interfaces() // unknown interfaces only leave names and addresses out
	for _, e := range entries {
		port := &ports[e.Port-1]
		entry := GIDEntry{Index: int(e.Index), GID: e.GID, Type: GIDType(e.Type)}
		if i := slices.IndexFunc(links, func(link net.Interface) bool { return link.Index == int(e.Interface) }); i >= 0 {
			entry.Interface = links[i].Name
			port.addInterface(links[i])
		}
		port.GIDs = append(port.GIDs, entry)
	}
	for i := range ports {
		siblings := siblingInterfaces(d.info.SysfsPath, i+1, len(ports))
		for _, link := range links {
			if slices.Contains(siblings, link.Name) {
				ports[i].addInterface(link)
			}
		}
	}
	return ports, nil
}

func (p *PortInfo) addInterface(link net.Interface) {
	if !slices.ContainsFunc(p.Interfaces, func(i Interface) bool { return i.Name == link.Name }) {
		addrs, _ := sysinfo.Prefixes(link) // unknown ones are only left out
		p.Interfaces = append(p.Interfaces, Interface{Name: link.Name, Addrs: addrs})
	}
}

// Prefix returns addr with its subnet, if one of the port's interfaces has that address.
func (p PortInfo) Prefix(addr netip.Addr) (netip.Prefix, bool) {
	for _, link := range p.Interfaces {
		for _, prefix := range link.Addrs {
			if prefix.Addr() == addr.Unmap().WithZone("") {
				return prefix, true
			}
		}
	}
	return netip.Prefix{}, false
}
