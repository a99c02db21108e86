package rail

import (
	"slices"

	"github.com/weft/weft/endpoint/internal/driver"
)

// maxRails is the most rails to one peer: a set of them fits a word.
const maxRails = 32

// A Match is one rail: an index into each side's devices.
type Match struct{ Dialer, Listener int }

// Pair chooses the rails between two hosts, at most 32. Both sides get the same list from
// the same input, which may be untrusted.
//
// Devices pair only within a dialect, and each at most once: those on one subnet first,
// then the rest in order. If any pair is RDMA at both ends, only such pairs are made.
func Pair(dialer, listener []driver.Info) []Match {
	if matches := pair(dialer, listener, bothRDMA); len(matches) > 0 {
		return matches
	}
	return pair(dialer, listener, always)
}

type condition func(a, b driver.Info) bool

func always(_, _ driver.Info) bool { return true }

func bothRDMA(a, b driver.Info) bool { return a.Native.RDMA() && b.Native.RDMA() }

func sameSubnet(a, b driver.Info) bool {
	return a.Addr.Contains(b.Addr.Addr()) && b.Addr.Contains(a.Addr.Addr())
}

func pair(dialer, listener []driver.Info, eligible condition) []Match {
	var matches []Match
	for _, preferred := range []condition{sameSubnet, always} {
		for d, near := range dialer {
			for l, far := range listener {
				taken := func(m Match) bool { return m.Dialer == d || m.Listener == l }
				if len(matches) < maxRails && near.Dialect == far.Dialect && eligible(near, far) &&
					preferred(near, far) && !slices.ContainsFunc(matches, taken) {
					matches = append(matches, Match{d, l})
				}
			}
		}
	}
	return matches
}
