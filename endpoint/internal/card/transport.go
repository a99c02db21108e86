// Package card turns the queues of RDMA devices into links, once for every driver.
//
// Frames are built and read in a small area that each link keeps registered. Every send
// takes one of the peer's receives, so each header says how many receives its sender has
// posted so far, and nothing is sent beyond that count.
//
// A tail needs no copy and exposes no memory. Its receiver posts the destination as a
// receive, and names that receive's position. The sender uses up the receives before it
// with empty sends, and then sends from the caller's buffer. If either side cannot register
// its buffer, the tail goes through the frame area in chunks instead.
//
// Puts and gets are the device's own writes and reads.
package card

import (
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/mr"
)

// Adapt returns the transport over cards, which it takes over. The result is also a
// [driver.Registering], with a cache of the given limits for each registrar.
func Adapt(cards driver.Cards, cache mr.CacheConfig) driver.Transport {
	return &transport{cards: cards, cache: cache, caches: map[mr.Registrar]*mr.Cache{}}
}

type transport struct {
	cards driver.Cards
	cache mr.CacheConfig

	mu     sync.Mutex
	caches map[mr.Registrar]*mr.Cache
}

func (t *transport) Devices(route driver.Route) ([]driver.Device, error) {
	cards, err := t.cards.Cards(route)
	if err != nil {
		return nil, err
	}
	devices := make([]driver.Device, len(cards))
	for i, c := range cards {
		devices[i] = device{t, c}
		if registrar := c.Registrar(); registrar != nil {
			devices[i] = exposingDevice{device{t, c}, exposer{registrar}}
		}
	}
	return devices, nil
}

func (t *transport) Registrars() []mr.Registrar {
	cards, _ := t.cards.Cards(driver.Route{}) // Devices reports why there is none
	var registrars []mr.Registrar
	for _, c := range cards {
		if r := c.Registrar(); r != nil && !slices.Contains(registrars, r) {
			registrars = append(registrars, r)
		}
	}
	return registrars
}

func (t *transport) Caches() []*mr.Cache {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Values(t.caches))
}

func (t *transport) cacheOf(r mr.Registrar) *mr.Cache {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.caches[r] == nil {
		t.caches[r] = mr.NewCache(r, t.cache)
	}
	return t.caches[r]
}

func (t *transport) closeCache(r mr.Registrar) error {
	t.mu.Lock()
	cache := t.caches[r]
	delete(t.caches, r)
	t.mu.Unlock()
	return cache.Close()
}

func (t *transport) Close() (err error) {
	for _, cache := range t.Caches() {
		err = errors.Join(err, cache.Close())
	}
	return errors.Join(err, t.cards.Close())
}

type device struct {
	transport *transport
	card      driver.Card
}

func (d device) Info() driver.Info { return d.card.Info() }

// exposingDevice is a card whose queues share their keys.
type exposingDevice struct {
	device
	exposer
}
