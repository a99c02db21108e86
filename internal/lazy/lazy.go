// Package lazy loads things on first use.
package lazy

import (
	"sync"
	"sync/atomic"
)

// Value is sync.OnceValues, except that it does not keep a failure: a library that could not be
// loaded for want of descriptors or memory is tried again. No two calls of load overlap.
func Value[T any](load func() (T, error)) func() (T, error) {
	var mu sync.Mutex
	var loaded atomic.Bool
	var value T
	return func() (_ T, err error) {
		if loaded.Load() {
			return value, nil
		}
		mu.Lock()
		defer mu.Unlock()
		if !loaded.Load() {
			value, err = load()
			loaded.Store(err == nil)
		}
		return value, err
	}
}

// Do is Value for a load that has no result.
func Do(load func() error) func() error {
	value := Value(func() (struct{}, error) { return struct{}{}, load() })
	return func() error {
		_, err := value()
		return err
	}
}
