package verbsdriver

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"syscall"

	"github.com/weft/weft/endpoint/internal/cardkit"
	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/mr"
	"github.com/weft/weft/verbs"
)

// A card is a port with one of its GIDs.
type card struct {
	device  *device
	info    driver.Info
	port    int
	gid     verbs.GIDEntry
	managed bool // it connects through the connection manager
}

func (c *card) Info() driver.Info { return c.info }

func (c *card) Registrar() mr.Registrar { return c.device.pd }

// candidates lists the ways to use a device on a route from local, each port's best first,
// and says why ports have none.
func candidates(device verbs.DeviceInfo, ports []verbs.PortInfo, local netip.Addr) (all []cardkit.Candidate[card], reasons error) {
	for _, port := range ports {
		if !port.Active {
			reasons = errors.Join(reasons, portDown(device, port))
			continue
		}
		before := len(all)
		for _, gid := range bestFirst(port, local) {
			for _, at := range addresses(device, port, gid, local) {
				all = append(all, candidate(device, port, gid, at))
			}
		}
		if len(all) == before {
			reasons = errors.Join(reasons, fmt.Errorf("port %d of %s has no address; give its interface one", port.Number, device.Name))
		}
	}
	return all, reasons
}

func portDown(device verbs.DeviceInfo, port verbs.PortInfo) error {
	return fmt.Errorf("port %d of %s is not active; check its link, and on InfiniBand the subnet manager: %w", port.Number, device.Name, syscall.ENETDOWN)
}

func bestFirst(port verbs.PortInfo, local netip.Addr) (ranked []verbs.GIDEntry) {
	port.GIDs = slices.Clone(port.GIDs)
	for gid, ok := port.ChooseGID(local); ok; gid, ok = port.ChooseGID(local) {
		ranked = append(ranked, gid)
		port.GIDs = slices.DeleteFunc(port.GIDs, func(e verbs.GIDEntry) bool { return e == gid })
	}
	return ranked
}

// An address is how IP knows a card. On InfiniBand it may be empty.
type address struct {
	prefix netip.Prefix
	link   string
}

// addresses returns the IP addresses that go with gid. On RoCE that is the GID itself.
func addresses(device verbs.DeviceInfo, port verbs.PortInfo, gid verbs.GIDEntry, local netip.Addr) (all []address) {
	if gid.Type != verbs.InfiniBand {
		prefix, ok := port.Prefix(gid.GID.Addr())
		if !ok {
			prefix = netip.PrefixFrom(gid.GID.Addr(), gid.GID.Addr().BitLen())
		}
		return []address{{prefix, gid.Interface}}
	}
	for _, link := range port.Interfaces {
		for _, prefix := range link.Addrs {
			if !prefix.Addr().IsLinkLocalUnicast() {
				all = append(all, address{prefix, link.Name})
			}
		}
	}
	slices.SortStableFunc(all, func(a, b address) int {
		return cardkit.Suitability(b.prefix.Addr(), local) - cardkit.Suitability(a.prefix.Addr(), local)
	})
	if len(all) == 0 && !device.IWARP {
		return []address{{}}
	}
	return all
}

func candidate(device verbs.DeviceInfo, port verbs.PortInfo, gid verbs.GIDEntry, at address) cardkit.Candidate[card] {
	portName := fmt.Sprintf("%s:%d", device.Name, port.Number)
	info := driver.Info{Name: device.Name, Addr: at.prefix, Speed: port.Speed, NUMA: device.NUMA, Native: driver.Put}
	if len(device.Ports) > 1 {
		info.Name = portName
	}
	// On iWARP a read's destination must be open to remote writes, which nobody has granted.
	if device.MaxReadsIn > 0 && device.MaxReadsOut > 0 && !device.IWARP {
		info.Native |= driver.Get
	}
	if device.Atomics != verbs.NoAtomics {
		info.Native |= driver.Atomic
	}

	family := "IPv6"
	if at.prefix.Addr().Is4() {
		family = "IPv4"
	}
	wire, where := gid.Type.String(), gid.String()
	switch {
	case device.IWARP:
		wire, where = "iWARP over "+family, "iWARP"
	case gid.Type == verbs.RoCEv2:
		wire += " over " + family
	case gid.Type == verbs.InfiniBand:
		where = fmt.Sprintf("LID %d, %v", port.LID, gid)
	}
	info.Dialect = "verbs on " + wire
	info.Detail = fmt.Sprintf("port %d, %s, MTU %d", port.Number, where, port.MTU)

	aliases := []string{device.Name, portName, fmt.Sprintf("%s:%d", portName, gid.Index)}
	if at.link != "" {
		aliases = append(aliases, at.link)
	}
	return cardkit.Candidate[card]{
		Info: info, Aliases: aliases, Listens: device.IWARP,
		Routable: gid.Type != verbs.RoCEv1 && !at.prefix.Addr().IsLinkLocalUnicast(),
		Card:     card{info: info, port: port.Number, gid: gid, managed: device.IWARP},
	}
}
