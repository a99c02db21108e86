// Package unwind releases resources in the reverse order of their acquisition, by the
// same code whether a constructor fails or its result is closed.
package unwind

import (
	"errors"
	"io"
	"slices"
)

// A Stack holds what has been acquired. The zero Stack is empty.
type Stack struct{ steps []func() error }

// Push adds the step that releases something.
func (s *Stack) Push(release func() error) { s.steps = append(s.steps, release) }

// Keep pushes resource's Close if err, from the call that acquired it, is nil. It returns err.
func (s *Stack) Keep(resource io.Closer, err error) error {
	if err == nil {
		s.Push(resource.Close)
	}
	return err
}

// Close runs every step, newest first, and leaves the stack empty.
func (s *Stack) Close() (err error) {
	for _, release := range slices.Backward(s.steps) {
		err = errors.Join(err, release())
	}
	s.steps = nil
	return err
}

// CloseIf closes the stack if *err is set. A constructor defers it.
func (s *Stack) CloseIf(err *error) {
	if *err == nil {
		return
	}
	if closeErr := s.Close(); closeErr != nil {
		*err = errors.Join(*err, closeErr)
	}
}
