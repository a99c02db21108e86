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
	"libfabric's registration cache is on for all domains of a process or for none, since it ignores access rights " +
		"and revokes no key; close the other domains or give them the same ProviderCache")

// monitor is the process's export of package memmon to libfabric.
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
	if x.current == nil {
		e, err := x.steps.export(caching)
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

func (x *exporter) release(closeDomain func() error) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	if err := closeDomain(); err != nil {
		return err // the domain may still call the monitor
	}
	x.domains--
	return x.withdrawIfUnused()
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
func (s exportSteps) export(caching bool) (_ *export, err error) {
	e := &export{caching: caching}
	if e.framework, err = s.openFramework(); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			e.framework.Close()
		}
	}()

	cache, err := s.openCache()
	if err != nil {
		return nil, err
	}
	if e.native, err = s.newMonitor(caching); err != nil {
		return nil, errors.Join(err, s.closeCache(cache))
	}
	if err = s.importMonitor(e.native, cache); err != nil {
		s.freeMonitor(e.native) // libfabric gave it no operations, so it cannot be closed
		return nil, errors.Join(err, s.closeCache(cache))
	}
	if err = s.closeCache(cache); err != nil { // the handle serves only the import
		return nil, errors.Join(err, s.takeBack(e))
	}
	e.gate.Open("ofi.Monitor", func() error {
		defer e.framework.Close()
		return s.takeBack(e)
	})
	return e, nil
}

func (s exportSteps) takeBack(e *export) error {
	if err := e.native.Withdraw(); err != nil {
		return err // libfabric still points at it
	}
	s.freeMonitor(e.native)
	return nil
}
