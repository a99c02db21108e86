package ofi

import (
	"cmp"
	"errors"
	"sync"

	"github.com/weft/weft/cgo/fi"
	"github.com/weft/weft/internal/lifetime"
)

// DomainConfig configures a Domain. The zero value is a good configuration.
type DomainConfig struct {
	// Info selects another domain of the fabric than the one that it was opened from,
	// such as that of a ConnRequest.
	Info *Info
	// ProviderCache turns on libfabric's own registration cache, which verbs, efa and cxi
	// have, under package memmon's monitor. A cached region ignores its access rights,
	// and closing it does not revoke its key. The setting is package-wide: a domain
	// that disagrees with those already open is refused with ErrCacheConflict.
	ProviderCache bool
}

// A Domain is one interface or device, and the scope of memory registrations.
// It is an mr.Registrar.
type Domain struct {
	gate   lifetime.Gate
	native fi.Domain
	fabric *Fabric
	info   *Info
	export *export

	// mu is held over every call into the domain, except the data path under ThreadSafe.
	mu sync.Mutex

	endpoints int // that are open; under mu
}

// OpenDomain opens a domain.
func (f *Fabric) OpenDomain(config DomainConfig) (*Domain, error) {
	d := &Domain{fabric: f, info: cmp.Or(config.Info, f.info)}
	return opened(d, f.info.within("open domain", gates(&f.gate), func() (err error) {
		if err := f.info.checkSibling(d.info); err != nil {
			return err
		}
		d.export, err = monitor.acquire(config.ProviderCache, func() (err error) {
			if d.native, err = f.native.OpenDomain(d.info.native); err == nil && d.info.Provider == "cxi" {
				if err := d.native.UseCXIDescriptors(); err != nil {
					return undo(err, d.native.Object)
				}
			}
			return err
		})
		if err == nil {
			d.gate.Open("ofi.Domain", func() error { return monitor.release(d.native.Close) }, &f.gate)
		}
		return err
	}))
}

// checkSibling refuses an Info that i's provider would misread.
func (i *Info) checkSibling(other *Info) error {
	if !other.discovered() {
		return errUndiscovered
	}
	if other.Provider != i.Provider {
		return invalid("%v belongs to another provider", other)
	}
	return nil
}

// Info returns what the domain was opened from.
func (d *Domain) Info() *Info { return d.info }

// Close frees the domain once everything opened from it is closed.
func (d *Domain) Close() error { return d.info.wrap("close domain", d.gate.Close()) }

// control runs a native call that is not on the data path.
func (d *Domain) control(call func() error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return call()
}

// undo closes an object whose set-up failed with err.
func undo(err error, native fi.Object) error {
	if closeErr := native.Close(); closeErr != nil {
		return errors.Join(err, closeErr)
	}
	return err
}
