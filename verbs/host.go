package verbs

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/weft/weft/internal/sysinfo"
)

// What ibverbs does not report comes from sysfs, where a failure only means "unknown".

// linkSpeed reads a rate such as "2.5 Gb/sec (1X SDR)". Unlike the width and speed codes
// of ibv_query_port, it needs no table that each new generation would outdate.
func linkSpeed(device string, port int) int64 {
	number, _, _ := strings.Cut(sysinfo.Text(device, "ports", strconv.Itoa(port), "rate"), " Gb/sec")
	gigabits, _ := strconv.ParseFloat(number, 64)
	return int64(gigabits * 1e9)
}

// siblingInterfaces names the interfaces on the same PCI function and port. Only this ties
// IP over InfiniBand to its device. Where each port is a function, dev_port need not be 0.
func siblingInterfaces(device string, port, ports int) []string {
	var names []string
	links, _ := os.ReadDir(filepath.Join(device, "device/net"))
	for _, link := range links {
		if ports == 1 || sysinfo.Text(device, "device/net", link.Name(), "dev_port") == strconv.Itoa(port-1) {
			names = append(names, link.Name())
		}
	}
	return names
}
