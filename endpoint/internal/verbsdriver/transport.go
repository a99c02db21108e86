// Package verbsdriver is the driver for ibverbs: each queue is a reliable queue pair with a
// completion queue of its own, and each device has one protection domain.
package verbsdriver

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/weft/weft/endpoint/internal/cardkit"
	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/verbs"
)

type transport struct {
	names       []string
	peerTimeout time.Duration

	mu       sync.Mutex
	devices  []*device        // in order of discovery, the removed ones included
	unusable map[string]error // the devices that failed their probe
	closed   bool
}

// Open returns the transport, or the reason why it cannot work here.
//
// Besides a device, interface, address or subnet, options may name a port, as in
// "mlx4_0:2", or a port and a GID index, as in "mlx5_0:1:3".
func Open(options driver.Options) (driver.Cards, error) {
	t := &transport{names: options.Devices, peerTimeout: options.PeerTimeout, unusable: map[string]error{}}
	err := t.scan()
	if err == nil {
		_, err = t.Cards(driver.Route{})
	}
	if err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}

// scan opens the devices that have appeared.
func (t *transport) scan() error {
	names, err := verbs.Names()
	slices.Sort(names)
	for _, name := range names {
		if t.unusable[name] != nil || slices.ContainsFunc(t.devices, func(d *device) bool { return d.info.Name == name && d.alive() }) {
			continue
		}
		if d, err := openDevice(name, t.peerTimeout); err != nil {
			t.unusable[name] = err
		} else {
			t.devices = append(t.devices, d)
		}
	}
	return err
}

func (t *transport) Cards(route driver.Route) ([]driver.Card, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return nil, net.ErrClosed
	}
	// The zero route is asked for with every new region, and makes do with what events have told.
	if route.Local.IsValid() {
		for _, d := range t.devices {
			d.refresh()
		}
		if err := t.scan(); err != nil {
			return nil, err
		}
	}
	var all []cardkit.Candidate[card]
	var reasons []error
	for _, d := range t.devices {
		ports, fault := d.state()
		found, reason := candidates(d.info, ports, route.Local)
		for i := range found {
			found[i].Card.device = d
		}
		all, reasons = append(all, found...), append(reasons, fault, reason)
	}
	for _, name := range slices.Sorted(maps.Keys(t.unusable)) {
		reasons = append(reasons, t.unusable[name])
	}
	if len(reasons) == 0 {
		return nil, fmt.Errorf("%w: this host has no RDMA device; if it has a card, load its driver and ib_uverbs, "+
			"install ibverbs-providers, and in a container pass /dev/infiniband in", syscall.ENODEV)
	}
	chosen, err := cardkit.Choose(all, t.names, route)
	if err != nil {
		return nil, errors.Join(err, errors.Join(reasons...))
	}
	cards := make([]driver.Card, len(chosen))
	for i := range chosen {
		cards[i] = &chosen[i].Card
	}
	return cards, nil
}

func (t *transport) Close() (err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	for _, d := range t.devices {
		err = errors.Join(err, d.resources.Close())
	}
	return err
}
