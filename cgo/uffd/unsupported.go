//go:build !linux || !cgo

package uffd

import (
	"errors"
	"fmt"
)

var errUnsupported = fmt.Errorf("it needs Linux and cgo: %w", errors.ErrUnsupported)

// A Log cannot be made in this build.
type Log struct{}

// A Subscriber cannot be made in this build.
type Subscriber struct{}

// Changes is always zero.
func Changes() uint64 { return 0 }

// NewLog fails with errors.ErrUnsupported.
func NewLog() (Log, error) { return Log{}, errUnsupported }

// Listen fails with errors.ErrUnsupported.
func (Log) Listen() error { return errUnsupported }

// Notify does nothing.
func (Log) Notify(Range) {}

// Settle reports false.
func (Log) Settle() bool { return false }

// Close does nothing.
func (Log) Close() {}

// Subscribe fails with errors.ErrUnsupported.
func (Log) Subscribe() (Subscriber, error) { return Subscriber{}, errUnsupported }

// Watch fails with errors.ErrUnsupported.
func (Subscriber) Watch(Range, bool) (uint64, error) { return 0, errUnsupported }

// Unwatch does nothing.
func (Subscriber) Unwatch(uint64) {}

// Drain does nothing.
func (Subscriber) Drain(func(Range)) uint64 { return 0 }

// Close does nothing.
func (Subscriber) Close() {}
