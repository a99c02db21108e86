package registry

import (
	"errors"
	"slices"

	"github.com/weft/weft/mr"
)

// deviceKeys is a region's registration with one device, or the reason why it has none.
type deviceKeys struct {
	registrar    mr.Registrar
	registration mr.Registration
	keys         mr.Keys
	err          error
}

// UseKeys returns the region's keys on a device, and registers it there on first use.
// The keys stay valid until DoneWithKeys, unless that takes over a second after Close.
// A failed registration is not tried again.
func (r *Region) UseKeys(device mr.Registrar) (mr.Keys, error) {
	if r.parent != nil {
		keys, err := r.parent.UseKeys(device)
		keys.Base += uint64(r.offset)
		return keys, err
	}
	if !r.keyUses.enter() {
		return mr.Keys{}, mr.ErrClosed
	}
	known := r.keysOn(device)
	if known == nil {
		known = r.registerOn(device)
	}
	if known.err != nil {
		r.DoneWithKeys()
	}
	return known.keys, known.err
}

// DoneWithKeys ends a successful UseKeys.
func (r *Region) DoneWithKeys() {
	if whole, _ := r.Parent(); whole.keyUses.leave() {
		whole.notify()
	}
}

// RegisteredOn reports whether UseKeys would return at once, and whether it would succeed. It never waits.
func (r *Region) RegisteredOn(device mr.Registrar) (tried, ok bool) {
	whole, _ := r.Parent()
	if whole.keyUses.closed() {
		return true, false
	}
	known := whole.keysOn(device)
	return known != nil, known != nil && known.err == nil
}

func (r *Region) registrations() []deviceKeys {
	if all := r.devices.Load(); all != nil {
		return *all
	}
	return nil
}

func (r *Region) keysOn(device mr.Registrar) *deviceKeys {
	all := r.registrations()
	for i := range all {
		if all[i].registrar == device {
			return &all[i]
		}
	}
	return nil
}

func (r *Region) registerOn(device mr.Registrar) *deviceKeys {
	r.registering.Lock()
	defer r.registering.Unlock()
	if known := r.keysOn(device); known != nil {
		return known
	}
	if r.keyUses.closed() {
		return &deviceKeys{err: mr.ErrClosed}
	}
	added := deviceKeys{registrar: device}
	added.registration, added.err = r.register(device)
	if added.err == nil {
		added.keys = added.registration.Keys()
	}
	all := append(slices.Clone(r.registrations()), added)
	r.devices.Store(&all)
	return &added
}

func (r *Region) register(device mr.Registrar) (mr.Registration, error) {
	if r.memory.GPU != nil { // not subject to the locked-memory limit
		return device.RegisterMemory(r.memory, r.access)
	}
	return mr.Pin(device, r.memory.Host, r.access)
}

// deregister closes the registrations on the chosen devices, newest first.
func (r *Region) deregister(chosen func(mr.Registrar) bool) (err error) {
	r.registering.Lock()
	defer r.registering.Unlock()
	var kept []deviceKeys
	for _, known := range slices.Backward(r.registrations()) {
		switch {
		case !chosen(known.registrar):
			kept = slices.Insert(kept, 0, known)
		case known.err == nil:
			err = errors.Join(err, known.registration.Close())
		}
	}
	r.devices.Store(&kept)
	return err
}
