package gpu

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weft/weft/cgo/cuda"
	"github.com/weft/weft/internal/pages"
)

const (
	keptSlabs    = 8 // stay locked however long they are idle
	trimInterval = 2 * time.Second
)

// A pool holds one GPU's idle slabs. The registry's lock guards it.
type pool struct {
	idle    []*Slab // the one used last, and likeliest to be in a cache, at the end
	unused  int     // the fewest that were idle since the trimmer was set
	trimmer *time.Timer
}

// Borrow returns an empty slab of a GPU on which the caller holds [Memory].
func Borrow(ordinal int, direction Direction, signal *Signal) (*Slab, error) {
	d := use(ordinal)
	if d == nil {
		return nil, fmt.Errorf("no memory is open on GPU %d", ordinal)
	}
	s := d.pool.take()
	if s == nil {
		host, err := pages.Map(slabSize)
		if err != nil {
			d.closeInBackground()
			return nil, fmt.Errorf("map a staging buffer: %w", err)
		}
		pages.PreferHuge(host)
		s = &Slab{device: d, host: host}
	}
	s.copier, s.signal = &d.copiers[direction], signal
	return s, nil
}

func (p *pool) take() *Slab {
	registry.Lock()
	defer registry.Unlock()
	last := len(p.idle) - 1
	if last < 0 {
		return nil
	}
	s := p.idle[last]
	p.idle[last] = nil
	p.idle, p.unused = p.idle[:last], min(p.unused, last)
	return s
}

// Return gives back a slab that is not Busy.
func (s *Slab) Return() {
	s.signal, s.count, s.started, s.taken = nil, 0, 0, 0
	s.done.Store(0)
	s.failed.Store(nil)
	d := s.device
	registry.Lock()
	d.pool.idle = append(d.pool.idle, s)
	d.scheduleTrim()
	registry.Unlock()
	d.closeInBackground()
}

// closeInBackground is for callers that must not wait, and have nobody to tell of an error.
func (d *device) closeInBackground() {
	if d.leave() {
		go func() { _ = d.stop() }()
	}
}

func (d *device) scheduleTrim() {
	if p := &d.pool; p.trimmer == nil && len(p.idle) > keptSlabs {
		p.unused, p.trimmer = len(p.idle), time.AfterFunc(trimInterval, d.trim)
	}
}

// trim frees what a burst left behind: the slabs that nobody needed for a whole interval.
func (d *device) trim() {
	registry.Lock()
	if d.users == 0 {
		registry.Unlock()
		return
	}
	d.users++
	p := &d.pool
	surplus := slices.Clone(p.idle[:max(p.unused-keptSlabs, 0)])
	p.idle, p.trimmer = slices.Delete(p.idle, 0, len(surplus)), nil
	d.scheduleTrim()
	registry.Unlock()
	_, _ = d.freeSlabs(surplus), d.close() // a broken GPU fails its next copy too
}

func (p *pool) drain() []*Slab {
	registry.Lock()
	defer registry.Unlock()
	if p.trimmer != nil {
		p.trimmer.Stop()
	}
	idle := p.idle
	p.idle = nil
	return idle
}

func (d *device) freeSlabs(slabs []*Slab) (err error) {
	for _, s := range slabs {
		err = errors.Join(err, d.do(s.free))
	}
	return err
}

func (s *Slab) free(cuda.Stream) error {
	if s.locked {
		if err := cuda.Unlock(s.address()); err != nil {
			return err // the driver still knows these addresses, so they must not be reused
		}
	}
	return pages.Unmap(s.host)
}
