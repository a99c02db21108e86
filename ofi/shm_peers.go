package ofi

import (
	"fmt"
	"runtime"
	"slices"
	"sync"
	"syscall"
)

const (
	maxShmPeers = 256 // the provider's limit
	// maxLingering is how many removed peers the provider goes on knowing.
	maxLingering = 32
)

// shmPeers are the peers that the provider knows through one address vector. It unmaps a
// peer's file at the first removal, however often that was inserted and whatever messages of
// it are still queued. So it hears of each peer once, and of a removal only much later.
// They are under the domain's lock.
type shmPeers struct {
	known     map[Peer]shmPeer
	used      int      // of maxShmPeers
	lingering []Peer   // removed, oldest first
	evicted   []string // files that the provider has forgotten, for neighbours.release
}

type shmPeer struct {
	file  string
	route uint64
}

func (p *shmPeers) insert(av *AV, address Address) (index, route uint64, err error) {
	name, err := resolve(address)
	if err != nil {
		return 0, 0, err
	}
	file := fileName(name)
	for peer, known := range p.known {
		if known.file == file {
			p.lingering = slices.DeleteFunc(p.lingering, func(other Peer) bool { return other == peer })
			return uint64(peer), known.route, nil
		}
	}
	for p.used+2 > maxShmPeers && len(p.lingering) > 0 {
		if err := p.evict(av); err != nil {
			return 0, 0, err
		}
	}
	err = neighbours.introduce(av, file, func(neighbour bool) error {
		// libfabric 2 loses the large answers of a neighbour whose mapping it shares. Under another
		// spelling of the name it makes its own. What arrives still comes from the first.
		names := []Address{name}
		if neighbour && loadedVersion().AtLeast(2, 0) {
			names = append(names, NamedAddress(chosenPrefix+"/"+file))
		}
		if p.used+len(names) > maxShmPeers {
			return fmt.Errorf("an address vector on shm has %d places: %w", maxShmPeers, syscall.ENOSPC)
		}
		for i, name := range names {
			if route, err = av.native.Insert(name); err != nil {
				return err
			}
			if p.used++; i == 0 {
				index = route
			}
		}
		p.known[Peer(index)] = shmPeer{file, route}
		return nil
	})
	return index, route, err
}

// remove follows a peer's last Remove.
func (p *shmPeers) remove(av *AV, peer Peer) error {
	if p.lingering = append(p.lingering, peer); len(p.lingering) > maxLingering {
		return p.evict(av)
	}
	return nil
}

func (p *shmPeers) evict(av *AV) error {
	peer := p.lingering[0]
	gone := p.known[peer]
	p.lingering, p.evicted = p.lingering[1:], append(p.evicted, gone.file)
	delete(p.known, peer)
	for _, index := range slices.Compact([]uint64{uint64(peer), gone.route}) {
		if err := av.native.Remove(index); err != nil {
			return err
		}
		p.used--
	}
	return nil
}

// onLoan keeps the collector from reusing the buffers of a closed endpoint's unfinished
// transfers. A peer copies large ones itself whenever it next polls, and cannot be told not to.
var onLoan struct {
	sync.Mutex
	to map[string][]loan // by the peer's file
}

type loan struct {
	pinner  runtime.Pinner
	regions []*Region
}

// lend takes over the pins of e's unfinished transfers, and ends the loans to peers that have closed.
// It runs under Endpoint.exclusively.
func lend(e *Endpoint) {
	onLoan.Lock()
	defer onLoan.Unlock()
	if onLoan.to == nil {
		onLoan.to = map[string][]loan{}
	}
	for i := range e.tx.table.slots {
		if s := &e.tx.table.slots[i]; s.endpoint == e && !s.kind.receives() {
			file := e.av.shm.known[s.peer].file
			onLoan.to[file] = append(onLoan.to[file], loan{s.pinner, slices.Clone(s.regions)})
			s.pinner, s.pinned = runtime.Pinner{}, false
		}
	}
	for file, loans := range onLoan.to {
		if checkShmFile(file) != nil {
			for i := range loans {
				loans[i].pinner.Unpin()
			}
			delete(onLoan.to, file)
		}
	}
}
