//go:build !linux

package ofi

import (
	"errors"
	"net/netip"
)

type door struct{}

func findDoor(netip.AddrPort) (*door, error) { return nil, errors.ErrUnsupported }

func (*door) shut(turnAway func()) { turnAway() }
