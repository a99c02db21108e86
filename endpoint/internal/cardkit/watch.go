package cardkit

import (
	"sync/atomic"

	"github.com/weft/weft/endpoint/internal/bell"
)

// A Watch ties a queue's descriptors to the bell that it was last armed with.
type Watch struct {
	FDs  []int
	bell atomic.Pointer[bell.Bell]
}

// Arm makes b ring once a descriptor is readable, or Ring is called.
func (w *Watch) Arm(b *bell.Bell) error {
	if w.bell.Load() != b {
		w.Forget()
		w.bell.Store(b)
	}
	for _, fd := range w.FDs {
		if err := b.Watch(fd, bell.Readable); err != nil {
			return err
		}
	}
	return nil
}

// Ring rings the bell, if there is one. Unlike the other methods it is safe from any goroutine.
func (w *Watch) Ring() {
	if b := w.bell.Load(); b != nil {
		b.Ring()
	}
}

// Forget lets go of the bell. It must come before the descriptors are closed.
func (w *Watch) Forget() {
	if b := w.bell.Swap(nil); b != nil {
		for _, fd := range w.FDs {
			b.Forget(fd)
		}
	}
}
