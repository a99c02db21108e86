//go:build !unix

package waker

import "errors"

type watch struct{}

func newWatch(int, func()) (*watch, error) { return nil, errors.ErrUnsupported }

func (*watch) arm(Interest) {}

func (*watch) close() {}
