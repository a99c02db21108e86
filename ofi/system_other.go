//go:build !linux

package ofi

import (
	"errors"
	"net/netip"
	"os"
)

type door struct{}

func findDoor(netip.AddrPort) (*door, error) { return nil, errors.ErrUnsupported }

func (*door) shut(turnAway func()) { turnAway() }

func reserve(int) ([]byte, error) { return nil, errors.ErrUnsupported }

func discard([]byte) {}

func openLocked(string) (*os.File, error) { return nil, errors.ErrUnsupported }
