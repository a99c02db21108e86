//go:build !linux

package netpoll

import (
	"errors"
	"fmt"
	"os"
)

func duplicate(int) (*os.File, error) {
	return nil, fmt.Errorf("native wait descriptors need Linux: %w", errors.ErrUnsupported)
}

func readable(uintptr) bool { return true }
