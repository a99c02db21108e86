package metrics

import (
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/weft/weft/endpoint"
)

const sysfsDevices = "/sys/class/infiniband"

// ports reads the kernel's statistics for an endpoint's RDMA devices.
type ports struct {
	sysfs   fs.FS
	devices []string
}

// portsOf keeps each device once, however many transports use it. An interface or shared memory
// has no folder in sysfs, and so never gives a reading.
func portsOf(sysfs fs.FS, transports []endpoint.Transport) ports {
	p := ports{sysfs: sysfs}
	for _, transport := range transports {
		for _, device := range transport.Devices {
			name, _, _ := strings.Cut(device.Name, ":")                     // a port may follow
			p.devices = append(p.devices, strings.TrimSuffix(name, "-rdm")) // libfabric's name for an EFA device
		}
	}
	slices.Sort(p.devices)
	p.devices = slices.Compact(p.devices)
	return p
}

type reading struct {
	device, port, group, name string
	value                     uint64
}

// read leaves out what cannot be read: drivers differ in what they offer, some say "N/A",
// and a device may have been removed.
func (p ports) read() (all []reading) {
	for _, device := range p.devices {
		for _, port := range p.list(device, "ports") {
			for _, group := range []string{"counters", "hw_counters"} {
				for _, name := range p.list(device, "ports", port, group) {
					if value, ok := p.number(device, "ports", port, group, name); ok && name != "lifespan" { // a setting
						all = append(all, reading{device, port, group, name, value})
					}
				}
			}
		}
	}
	return all
}

func (p ports) list(folder ...string) (names []string) {
	entries, _ := fs.ReadDir(p.sysfs, path.Join(folder...))
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func (p ports) number(file ...string) (uint64, bool) {
	text, err := fs.ReadFile(p.sysfs, path.Join(file...))
	if err != nil {
		return 0, false
	}
	value, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
	return value, err == nil
}
