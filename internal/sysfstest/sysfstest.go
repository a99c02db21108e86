// Package sysfstest writes the sysfs trees of hosts that tests do not have.
package sysfstest

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

// A Host is a tree and what is in it.
type Host struct {
	t     testing.TB
	Root  string   // stands for /sys
	GPUs  []string // bus addresses, as CUDA spells them
	Cards []string // names; those for the GPUs are in the GPUs' order
}

// New returns a host with nothing in it.
func New(t testing.TB) *Host { return &Host{t: t, Root: t.TempDir()} }

// Write makes an attribute.
func (h *Host) Write(file, text string) {
	file = filepath.Join(h.Root, file)
	require.NoError(h.t, os.MkdirAll(filepath.Dir(file), 0o750))
	require.NoError(h.t, os.WriteFile(file, []byte(text+"\n"), 0o600))
}

// Link makes a symbolic link to another place in the tree.
func (h *Host) Link(link, target string) {
	link = filepath.Join(h.Root, link)
	require.NoError(h.t, os.MkdirAll(filepath.Dir(link), 0o750))
	require.NoError(h.t, os.Symlink(filepath.Join(h.Root, target), link))
}

// Card returns a card's folder.
func (h *Host) Card(name string) string { return filepath.Join(h.Root, "class/infiniband", name) }

func (h *Host) addDevice(place string, node int) {
	h.Write("devices/"+place+"/numa_node", strconv.Itoa(node))
	h.Link("bus/pci/devices/"+path.Base(place), "devices/"+place)
}

// AddCard adds a card with one port at a place such as "pci0000:00/0000:00:01.0/0000:01:00.0".
func (h *Host) AddCard(name, place string, node, gigabits int) {
	h.addDevice(place, node)
	folder := "devices/" + place + "/infiniband/" + name
	h.Write(folder+"/ports/1/rate", fmt.Sprintf("%d Gb/sec (4X)", gigabits))
	h.Link(folder+"/device", "devices/"+place)
	h.Link("class/infiniband/"+name, folder)
	h.Cards = append(h.Cards, name)
}

// eightGPUs gives each GPU a switch that it shares with some cards. Every two of those switches
// are behind a third, and each NUMA node has two host bridges.
func eightGPUs(t testing.TB, cardsEach, gigabits int, name func(card, bus int) string) *Host {
	h := New(t)
	for gpu := range 8 {
		root, node := 0x10+0x30*(gpu/2), gpu/4
		bus := root + 3 + 0x10*(gpu%2)
		inner := fmt.Sprintf("pci0000:%02x/0000:%02[1]x:01.0/0000:%02x:00.0/0000:%02x:%02x.0/0000:%02x:00.0", root, root+1, root+2, gpu%2, bus)
		place := func(port int) string {
			return fmt.Sprintf("%s/0000:%02x:%02x.0/0000:%02x:00.0", inner, bus+1, port, bus+2+port)
		}
		h.addDevice(place(0), node)
		h.GPUs = append(h.GPUs, fmt.Sprintf("0000:%02X:00.0", bus+2))
		for i := range cardsEach {
			h.AddCard(name(len(h.Cards), bus+3+i), place(1+i), node, gigabits)
		}
	}
	return h
}

// InfiniBand returns a host with a card of 400 Gb/s for each of eight GPUs, mlx5_1 to mlx5_8.
// The last of its Cards is mlx5_0, a front-end card of 100 Gb/s on a host bridge of its own.
func InfiniBand(t testing.TB) *Host {
	h := eightGPUs(t, 1, 400, func(card, _ int) string { return fmt.Sprint("mlx5_", card+1) })
	h.AddCard("mlx5_0", "pci0000:00/0000:00:02.0/0000:01:00.0", 0, 100)
	return h
}

// RoCE returns a host with a card of 200 Gb/s for each of eight GPUs, mlx5_4 to mlx5_11.
func RoCE(t testing.TB) *Host {
	return eightGPUs(t, 1, 200, func(card, _ int) string { return fmt.Sprint("mlx5_", card+4) })
}

// EFA returns a host with four cards of 100 Gb/s for each of eight GPUs, named for their buses.
func EFA(t testing.TB) *Host {
	return eightGPUs(t, 4, 100, func(_, bus int) string { return fmt.Sprintf("rdmap%ds0", bus) })
}
