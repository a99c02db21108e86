package ofi

import (
	"sync/atomic"
	"syscall"

	"github.com/weft/weft/cgo/fi"
	"github.com/weft/weft/internal/lifetime"
)

// A Peer is an entry of an AV. MSG endpoints ignore it.
type Peer uint64

// AnyPeer receives from everyone, and is the source of a completion that names none.
const AnyPeer = ^Peer(0)

// maxPeers bounds the table of an AV.
const maxPeers = 1 << 24

// An AV is an address vector: it holds the peers of RDM and DGRAM endpoints.
type AV struct {
	gate   lifetime.Gate
	native fi.AV
	domain *Domain

	// inserts counts, for each Peer, the inserts not yet removed. Providers index their
	// tables unchecked, so every post looks here first. Writers hold the domain's lock.
	inserts atomic.Pointer[[]atomic.Int32]
}

// OpenAV opens an address vector sized for about that many peers; zero is the provider's default.
func (d *Domain) OpenAV(peers int) (*AV, error) {
	av := &AV{domain: d}
	av.inserts.Store(new([]atomic.Int32))
	return opened(av, d.info.within("open address vector", gates(&d.gate), func() error {
		if peers < 0 || peers > maxPeers {
			return invalid("%d peers; the limit is %d", peers, maxPeers)
		}
		if d.info.Type == MSG {
			return unsupported("MSG endpoints connect instead")
		}
		return d.control(func() (err error) {
			if av.native, err = d.native.OpenAV(peers); err == nil {
				av.gate.Open("ofi.AV", av.destroy, &d.gate)
			}
			return err
		})
	}))
}

// Insert adds the peer whose Endpoint.Name is address. On shm it must exist.
func (av *AV) Insert(address Address) (Peer, error) {
	d, peer := av.domain, AnyPeer
	err := d.info.within("insert address", gates(&av.gate), func() error {
		if err := d.info.checkAddress(address); err != nil {
			return err
		}
		return d.control(func() error {
			index, err := av.insert(address)
			if err != nil {
				return err
			}
			if index >= maxPeers {
				return syscall.ENOSPC
			}
			peer = Peer(index)
			av.entry(peer).Add(1)
			return nil
		})
	})
	return peer, err
}

func (av *AV) insert(address Address) (uint64, error) {
	if av.domain.info.isShm() {
		return neighbours.insert(av, address)
	}
	return av.native.Insert(address)
}

func (av *AV) entry(peer Peer) *atomic.Int32 {
	table := *av.inserts.Load()
	if int(peer) < len(table) {
		return &table[peer]
	}
	grown := make([]atomic.Int32, 2*peer+1)
	for i := range table {
		grown[i].Store(table[i].Load())
	}
	av.inserts.Store(&grown)
	return &grown[peer]
}

// Remove undoes one Insert. No operation with the peer may be outstanding.
func (av *AV) Remove(peer Peer) error {
	d := av.domain
	return d.info.within("remove address", gates(&av.gate), func() error {
		return d.control(func() error {
			if !av.has(peer) {
				return errNoPeer(peer)
			}
			av.entry(peer).Add(-1)
			return av.native.Remove(uint64(peer))
		})
	})
}

func (av *AV) has(peer Peer) bool {
	table := *av.inserts.Load()
	return peer < Peer(len(table)) && table[peer].Load() > 0
}

func errNoPeer(peer Peer) error { return invalid("peer %d is not in the address vector", peer) }

// Close frees the address vector once its endpoints are closed.
func (av *AV) Close() error { return av.domain.info.wrap("close address vector", av.gate.Close()) }

func (av *AV) destroy() error {
	err := av.domain.control(av.native.Close)
	if err == nil && av.domain.info.isShm() {
		neighbours.forget(av)
	}
	return err
}
