package verbs

import (
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// What ibverbs does not report comes from sysfs and the interface table. A container may
// hide either, so here a failure only means "unknown".

func readSysfs(path ...string) string {
	text, _ := os.ReadFile(filepath.Join(path...))
	return strings.TrimSpace(string(text))
}

func numaNode(device string) int {
	node, err := strconv.Atoi(readSysfs(device, "device/numa_node"))
	if err != nil {
		return -1
	}
	return node
}

// linkSpeed reads a rate such as "2.5 Gb/sec (1X SDR)". Unlike the width and speed codes
// of ibv_query_port, it needs no table that each new generation would outdate.
func linkSpeed(device string, port int) int64 {
	number, _, _ := strings.Cut(readSysfs(device, "ports", strconv.Itoa(port), "rate"), " Gb/sec")
	gigabits, _ := strconv.ParseFloat(number, 64)
	return int64(gigabits * 1e9)
}

// siblingInterfaces names the interfaces on the same PCI function and port. Only this ties
// IP over InfiniBand to its device. Where each port is a function, dev_port need not be 0.
func siblingInterfaces(device string, port, ports int) []string {
	var names []string
	links, _ := os.ReadDir(filepath.Join(device, "device/net"))
	for _, link := range links {
		if ports == 1 || readSysfs(device, "device/net", link.Name(), "dev_port") == strconv.Itoa(port-1) {
			names = append(names, link.Name())
		}
	}
	return names
}

func interfaceAddrs(link net.Interface) []netip.Prefix {
	addrs, _ := link.Addrs()
	var prefixes []netip.Prefix
	for _, addr := range addrs {
		if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
			prefixes = append(prefixes, prefix)
		}
	}
	return prefixes
}
