package ofi

import (
	"fmt"
	"hash/maphash"
	"os"
	"strings"
	"sync"
	"syscall"
)

// neighbours makes shm endpoints of one process as safe with each other as those of two.
//
// The provider remembers for ever where it mapped each endpoint's file, and lets peers in
// the same process use that mapping instead of making their own. They would crash once
// its endpoint was closed, or its name used again. So a mapping is kept for as long as a
// neighbour may touch it, and a name serves once.
var neighbours neighbourhood

type neighbourhood struct {
	mu      sync.Mutex // comes after every other lock
	open    map[string]*Endpoint
	retired map[uint64]struct{} // hashes of names
	seed    maphash.Seed
	// known links address vectors, both ways, once one holds an endpoint of the other:
	// the first message teaches the receiver's vector the sender.
	known map[*AV]map[*AV]struct{}
	kept  map[*AV][]*keptMapping
}

type keptMapping struct {
	users int
	unmap func()
}

func (i *Info) isShm() bool { return i.Provider == "shm" }

func fileName(a Address) string {
	name, _ := a.name()
	_, file, _ := strings.Cut(name, "://")
	return file
}

func (n *neighbourhood) lock() {
	n.mu.Lock()
	if n.open == nil {
		n.open, n.retired, n.seed = map[string]*Endpoint{}, map[uint64]struct{}{}, maphash.MakeSeed()
		n.known, n.kept = map[*AV]map[*AV]struct{}{}, map[*AV][]*keptMapping{}
	}
}

func (n *neighbourhood) isRetired(file string) bool {
	_, retired := n.retired[maphash.String(n.seed, file)]
	return retired
}

// enable enables a shm endpoint, which creates its file.
func (n *neighbourhood) enable(e *Endpoint) error {
	name, err := e.native.Name()
	if err != nil {
		return err
	}
	file := fileName(name)
	n.lock()
	defer n.mu.Unlock()
	if n.open[file] != nil || n.isRetired(file) {
		return fmt.Errorf("a name on shm serves once in a process, and %q has: %w", file, syscall.EADDRINUSE)
	}
	if err := checkDescriptors(); err != nil {
		return err
	}
	if err := e.native.Enable(); err != nil {
		return err
	}
	n.open[file], e.file = e, file
	return nil
}

// checkDescriptors fails unless several can be had: libfabric 2 crashes if it cannot open an
// endpoint's file, and other goroutines may take some first.
func checkDescriptors() error {
	for range 16 {
		spare, err := os.Open("/dev/shm")
		if err != nil {
			return err
		}
		defer func() { _ = spare.Close() }() // only opened
	}
	return nil
}

// insert adds an address to a shm address vector.
func (n *neighbourhood) insert(av *AV, address Address) (uint64, error) {
	file := fileName(address)
	n.lock()
	defer n.mu.Unlock()
	if n.isRetired(file) {
		return 0, fmt.Errorf("endpoint %q is closed: %w", file, syscall.ECONNREFUSED)
	}
	// A later endpoint of that name would become a neighbour unnoticed.
	if _, err := os.Stat("/dev/shm/" + file); err != nil {
		return 0, fmt.Errorf("%w: %w", err, syscall.ECONNREFUSED)
	}
	if e := n.open[file]; e != nil {
		n.link(av, e.av)
		n.link(e.av, av)
	}
	return av.native.Insert(address)
}

func (n *neighbourhood) link(from, to *AV) {
	if n.known[from] == nil {
		n.known[from] = map[*AV]struct{}{}
	}
	n.known[from][to] = struct{}{}
}

// close closes an enabled shm endpoint.
func (n *neighbourhood) close(e *Endpoint) error {
	n.lock()
	delete(n.open, e.file)
	n.retired[maphash.String(n.seed, e.file)] = struct{}{}
	users := n.known[e.av]
	if len(users) == 0 {
		n.mu.Unlock()
		return e.native.Close()
	}
	defer n.mu.Unlock()
	unmap, err := e.native.CloseKeepingMapped(e.file)
	if err != nil {
		return err
	}
	mapping := &keptMapping{users: len(users), unmap: unmap}
	for av := range users {
		n.kept[av] = append(n.kept[av], mapping)
	}
	return nil
}

// forget releases what was kept for an address vector that is gone.
func (n *neighbourhood) forget(av *AV) {
	n.lock()
	defer n.mu.Unlock()
	for other := range n.known[av] {
		delete(n.known[other], av)
	}
	for _, mapping := range n.kept[av] {
		if mapping.users--; mapping.users == 0 {
			mapping.unmap()
		}
	}
	delete(n.known, av)
	delete(n.kept, av)
}
