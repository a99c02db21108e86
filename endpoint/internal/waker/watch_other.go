//go:build !unix

package waker

import "errors"

type watch struct{}

func newWatch(int, func()) (*watch, error) { return nil, errors.ErrUnsupported }

func (*watch) arm(Interest) {}

func (*watch) close() {}

func duplicate(int) (int, error) { return -1, errors.ErrUnsupported }

func closeDescriptor(int) error { return errors.ErrUnsupported }
