package mr

import (
	"errors"
	"slices"
)

// deviceKeys is a region's registration with one device, or the reason why it has none.
type deviceKeys struct {
	registrar    Registrar
	registration Registration
	keys         Keys
	err          error
}

// UseKeys returns the region's keys on a device, and registers it there on first use.
// The keys stay valid until DoneWithKeys, unless that takes over a second after Close.
// A failed registration is not tried again.
func (r *Region) UseKeys(device Registrar) (Keys, error) {
	if !r.keyUses.enter() {
		return Keys{}, ErrClosed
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
	if r.keyUses.leave() {
		r.notify()
	}
}

func (r *Region) registrations() []deviceKeys {
	if all := r.devices.Load(); all != nil {
		return *all
	}
	return nil
}

func (r *Region) keysOn(device Registrar) *deviceKeys {
	all := r.registrations()
	for i := range all {
		if all[i].registrar == device {
			return &all[i]
		}
	}
	return nil
}

func (r *Region) registerOn(device Registrar) *deviceKeys {
	r.mu.Lock()
	defer r.mu.Unlock()
	if known := r.keysOn(device); known != nil {
		return known
	}
	if r.revoked {
		return &deviceKeys{err: ErrClosed}
	}
	added := deviceKeys{registrar: device}
	added.registration, added.err = register(device, r.memory, r.access)
	if added.err == nil {
		added.keys = added.registration.Keys()
	}
	all := append(slices.Clone(r.registrations()), added)
	r.devices.Store(&all)
	return &added
}

// deregister closes the registrations on the chosen devices, newest first.
func (r *Region) deregister(chosen func(Registrar) bool) (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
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
