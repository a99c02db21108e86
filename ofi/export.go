package ofi

import (
	"errors"
	"sync"

	"github.com/weft/weft/cgo/fi"
	"github.com/weft/weft/internal/lifetime"
	"github.com/weft/weft/memmon"
)

// ErrCacheConflict refuses a domain whose DomainConfig.ProviderCache differs from that
// of the open ones. Package endpoint always has it off.
var ErrCacheConflict = errors.New(
	"libfabric's registration cache is on for all of this package's domains or for none, since it ignores access rights " +
		"and revokes no key; close the other domains or give them the same ProviderCache")

// monitor is the export of package memmon to the private copy of libfabric.
var monitor = exporter{steps: exportSteps{
	openFramework: memmon.Open,
	openCache:     fi.OpenCache,
	newMonitor:    fi.NewMonitor,
	importMonitor: fi.Monitor.Import,
	closeCache:    fi.Object.Close,
	freeMonitor:   fi.Monitor.Free,
}}

// An exporter keeps the monitor exported from before the first domain until after the
// last. That keeps libfabric from starting a monitor of its own, which would patch libc
// and still miss the pages that Go's runtime gives back.
type exporter struct {
	steps exportSteps

	// mu also covers opening and closing domains: one that opened while another was
	// being refused the monitor would take it for started, and cache.
	mu      sync.Mutex
	current *export
	domains int
	// stranded is a caching monitor that stays imported for good, because a domain that
	// failed to close still calls it.
	stranded *fi.Monitor
}

// exportSteps are the calls that make up an export.
type exportSteps struct {
	openFramework func() (*memmon.Monitor, error)
	openCache     func() (fi.Object, error)
	newMonitor    func(caching bool) (fi.Monitor, error)
	importMonitor func(fi.Monitor, fi.Object) error
	closeCache    func(fi.Object) error
	freeMonitor   func(fi.Monitor)
}

// acquire calls openDomain with the monitor exported. After a success, release must follow.
func (x *exporter) acquire(caching bool, openDomain func() error) (*export, error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.stranded != nil && !caching {
		return nil, ErrCacheConflict
	}
	if x.current == nil {
		e, err := x.export(caching)
		if err != nil {
			return nil, &Error{Op: "export the memory monitor", Err: err}
		}
		x.current = e
	}
	if x.current.caching != caching {
		return nil, ErrCacheConflict
	}
	if err := openDomain(); err != nil {
		return nil, errors.Join(err, x.withdrawIfUnused())
	}
	x.domains++
	return x.current, nil
}

// release lets go of the framework after the last domain, whether or not that closes.
func (x *exporter) release(closeDomain func() error) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	err := closeDomain()
	if err != nil && x.current.caching { // a domain without a cache never calls the monitor again
		x.stranded = &x.current.native
	}
	x.domains--
	return errors.Join(err, x.withdrawIfUnused())
}

func (x *exporter) withdrawIfUnused() error {
	if x.domains > 0 {
		return nil
	}
	e := x.current
	x.current = nil
	return e.gate.Close()
}

// An export is one monitor that libfabric has imported.
type export struct {
	gate      lifetime.Gate
	framework *memmon.Monitor
	native    fi.Monitor
	caching   bool
	watches   watchList
}

// export takes a reference to the framework and hands libfabric the monitor. Whichever
// step fails, what the earlier ones took is released, last first.
func (x *exporter) export(caching bool) (_ *export, err error) {
	e := &export{caching: caching}
	if e.framework, err = x.steps.openFramework(); err != nil {
		return nil, err
	}
	if x.stranded != nil {
		e.native = *x.stranded
	} else if e.native, err = x.steps.handOver(caching); err != nil {
		e.framework.Close()
		return nil, err
	}
	e.gate.Open("ofi.Monitor", func() error {
		defer e.framework.Close()
		if x.stranded == nil {
			return x.steps.takeBack(e.native)
		}
		e.dropAll()
		return nil
	})
	return e, nil
}

// handOver returns a new monitor that libfabric has imported.
func (s exportSteps) handOver(caching bool) (fi.Monitor, error) {
	cache, err := s.openCache()
	if err != nil {
		return fi.Monitor{}, err
	}
	native, err := s.newMonitor(caching)
	if err != nil {
		return fi.Monitor{}, errors.Join(err, s.closeCache(cache))
	}
	if err := s.importMonitor(native, cache); err != nil {
		s.freeMonitor(native) // libfabric gave it no operations, so it cannot be closed
		return fi.Monitor{}, errors.Join(err, s.closeCache(cache))
	}
	if err := s.closeCache(cache); err != nil { // the handle serves only the import
		return fi.Monitor{}, errors.Join(err, s.takeBack(native))
	}
	return native, nil
}

func (s exportSteps) takeBack(native fi.Monitor) error {
	if err := native.Withdraw(); err != nil {
		return err // libfabric still points at it
	}
	s.freeMonitor(native)
	return nil
}
