//go:build !(linux && cgo && (amd64 || arm64 || ppc64le))

package cuda

import (
	"errors"
	"fmt"
)

var errUnsupported = fmt.Errorf("it needs cgo on 64-bit Linux: %w", errors.ErrUnsupported)

// Load fails with errors.ErrUnsupported.
func Load() (int, error) { return 0, errUnsupported }

// Retain fails with errors.ErrUnsupported.
func Retain(int) (Context, error) { return Context{}, errUnsupported }

// Release fails with errors.ErrUnsupported.
func (Context) Release() error { return errUnsupported }

// Bind fails with errors.ErrUnsupported.
func (Context) Bind() error { return errUnsupported }

// BusID returns "".
func (Context) BusID() string { return "" }

// Export returns -1.
func (Context) Export(_, _ uintptr) int { return -1 }

// Alloc fails with errors.ErrUnsupported.
func Alloc(int) (uintptr, error) { return 0, errUnsupported }

// Free fails with errors.ErrUnsupported.
func Free(uintptr) error { return errUnsupported }

// Locate fails with errors.ErrUnsupported.
func Locate(uintptr) (Allocation, error) { return Allocation{}, errUnsupported }

// SyncMemops fails with errors.ErrUnsupported.
func SyncMemops(uintptr) error { return errUnsupported }

// MappingEnd fails with errors.ErrUnsupported.
func MappingEnd(uintptr) (uintptr, error) { return 0, errUnsupported }

// Lock fails with errors.ErrUnsupported.
func Lock(uintptr, int) error { return errUnsupported }

// Unlock fails with errors.ErrUnsupported.
func Unlock(uintptr) error { return errUnsupported }

// NewStream fails with errors.ErrUnsupported.
func NewStream() (Stream, error) { return Stream{}, errUnsupported }

// Destroy fails with errors.ErrUnsupported.
func (Stream) Destroy() error { return errUnsupported }

// Wait fails with errors.ErrUnsupported.
func (Stream) Wait() error { return errUnsupported }

// Zero fails with errors.ErrUnsupported.
func (Stream) Zero(uintptr, int) error { return errUnsupported }

// Copy fails with errors.ErrUnsupported.
func (Stream) Copy(Copies, bool) error { return errUnsupported }

// NewEvent fails with errors.ErrUnsupported.
func NewEvent() (Event, error) { return Event{}, errUnsupported }

// Destroy fails with errors.ErrUnsupported.
func (Event) Destroy() error { return errUnsupported }

// Record fails with errors.ErrUnsupported.
func (Event) Record(Stream) error { return errUnsupported }

// Passed fails with errors.ErrUnsupported.
func (Event) Passed() (bool, error) { return false, errUnsupported }

// Wait fails with errors.ErrUnsupported.
func (Event) Wait() error { return errUnsupported }
