package sysinfo

import (
	"path/filepath"
	"slices"
	"strings"
)

// A PCIDevice is a place in the host's PCIe tree. The zero value is an unknown one.
type PCIDevice struct {
	// Path leads from the host bridge through every other to the device, as in
	// "pci0000:00/0000:00:01.0/0000:01:00.0". Sorting by it gives the order of the slots.
	Path string
	NUMA int // -1 if unknown
}

// PCIDeviceOf returns the place of the card whose folder under /sys/class is at the joined path.
func PCIDeviceOf(path ...string) PCIDevice {
	return pciDeviceAt(filepath.Join(filepath.Join(path...), "device"))
}

// PCIDeviceByAddress returns the place of the device with a bus address such as "0000:1B:00.0".
// root is where sysfs is mounted.
func PCIDeviceByAddress(root, address string) PCIDevice {
	if address == "" {
		return PCIDevice{}
	}
	return pciDeviceAt(filepath.Join(root, "bus/pci/devices", strings.ToLower(address)))
}

func pciDeviceAt(link string) PCIDevice {
	folder, _ := filepath.EvalSymlinks(link)
	steps := strings.Split(folder, "/")
	bridge := slices.IndexFunc(steps, func(step string) bool { return strings.HasPrefix(step, "pci") && strings.Contains(step, ":") })
	if bridge < 0 {
		return PCIDevice{}
	}
	return PCIDevice{Path: strings.Join(steps[bridge:], "/"), NUMA: Number(folder, "numa_node")}
}

// A Distance ranks the ways from one PCI device to others. Below [ThroughCPU] it counts the
// bridges that traffic climbs before it turns round in a switch.
type Distance int

// The distances of devices that share no switch.
const (
	ThroughCPU  Distance = 1000 + iota // on one NUMA node
	AcrossNodes                        // or not known to be any nearer
)

// DistanceTo returns how far other is from d.
func (d PCIDevice) DistanceTo(other PCIDevice) Distance {
	if d.Path == "" || other.Path == "" {
		return AcrossNodes
	}
	from, to := strings.Split(d.Path, "/"), strings.Split(other.Path, "/")
	shared := 0
	for shared < min(len(from), len(to)) && from[shared] == to[shared] {
		shared++
	}
	switch {
	case shared > 1: // more than the host bridge
		return Distance(len(from) - shared)
	case shared == 1, d.NUMA >= 0 && d.NUMA == other.NUMA:
		return ThroughCPU
	}
	return AcrossNodes
}
