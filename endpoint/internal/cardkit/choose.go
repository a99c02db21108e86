// Package cardkit has what the drivers of cards share: the choice among a host's cards,
// the books of a queue's unfinished requests, and its way to a waker.
package cardkit

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/weft/weft/endpoint/internal/driver"
)

// A Candidate is one way to use a card: there is one for each of its addresses. Those of
// one card have the same Info.Name.
type Candidate[T any] struct {
	Info    driver.Info
	Aliases []string // other names by which a user may ask for it
	// Routable is false if it reaches only its own link, which makes it a last resort.
	Routable bool
	// Listens means that connecting opens a port on Info.Addr.
	Listens bool
	Card    T
}

func (c Candidate[T]) namedBy(name string) bool {
	return c.Info.NamedBy(name) || slices.Contains(c.Aliases, name)
}

// Exclude returns all without the cards that names match, by any of their candidates. It is an
// error if that takes the last card.
func Exclude[T any](all []Candidate[T], names []string) ([]Candidate[T], error) {
	excluded := map[string]bool{}
	for _, c := range all {
		if slices.ContainsFunc(names, c.namedBy) {
			excluded[c.Info.Name] = true
		}
	}
	rest := slices.DeleteFunc(slices.Clone(all), func(c Candidate[T]) bool { return excluded[c.Info.Name] })
	if len(rest) == 0 && len(all) > 0 {
		return nil, fmt.Errorf("ExcludeCards is %q, which leaves no card", names)
	}
	return rest, nil
}

// Choose returns at most one candidate of each card, best first. Of a card's candidates it
// takes that with the route's own address, or else the first that will do.
//
// Names choose by device, interface, address or subnet, in their own order. Without names
// the result is the cards that are as good as the best, and the one that has the route's
// address, since that alone is known to reach the peer.
func Choose[T any](all []Candidate[T], names []string, route driver.Route) ([]Candidate[T], error) {
	local := route.Local.Unmap().WithZone("")
	onRoute := func(c Candidate[T]) bool { return local.IsValid() && c.Info.Addr.Addr() == local }
	all = slices.Clone(all)
	slices.SortStableFunc(all, func(a, b Candidate[T]) int { return rank(onRoute(b)) - rank(onRoute(a)) })
	if len(names) > 0 {
		return named(all, names)
	}
	if route.Confined {
		if all = slices.DeleteFunc(all, func(c Candidate[T]) bool { return c.Listens && !onRoute(c) }); len(all) == 0 {
			return nil, fmt.Errorf("the listener is bound to %v, which no card has; listen on a card's address or on all, or name the device", local)
		}
	}
	if all = onePerCard(all); len(all) == 0 {
		return nil, errors.New("there is no usable card")
	}
	slices.SortStableFunc(all, func(a, b Candidate[T]) int { return compare(b, a) })
	if best := all[0]; local.IsValid() {
		all = slices.DeleteFunc(all, func(c Candidate[T]) bool { return compare(c, best) < 0 && !onRoute(c) })
	}
	return all, nil
}

func named[T any](all []Candidate[T], names []string) ([]Candidate[T], error) {
	var chosen []Candidate[T]
	for _, name := range names {
		for _, c := range all {
			if c.namedBy(name) {
				chosen = append(chosen, c)
			}
		}
	}
	if len(chosen) > 0 {
		return onePerCard(chosen), nil
	}
	var have []string
	for _, c := range onePerCard(all) {
		have = append(have, c.Info.Name)
	}
	return nil, fmt.Errorf("none of the devices %q is a usable card; this host has %s", names, cmp.Or(strings.Join(have, ", "), "none"))
}

func onePerCard[T any](all []Candidate[T]) (first []Candidate[T]) {
	seen := map[string]bool{}
	for _, c := range all {
		if !seen[c.Info.Name] {
			seen[c.Info.Name], first = true, append(first, c)
		}
	}
	return first
}

func compare[T any](a, b Candidate[T]) int {
	return cmp.Or(rank(a.Routable)-rank(b.Routable), rank(a.Info.Native.RDMA())-rank(b.Info.Native.RDMA()), cmp.Compare(a.Info.Speed, b.Info.Speed))
}

func rank(good bool) int {
	if good {
		return 1
	}
	return 0
}

// Suitability ranks a card's address for a route that has the address local, which may be
// invalid: routable before link-local, and then the route's family before the other.
func Suitability(addr, local netip.Addr) int {
	return 2*rank(!addr.IsLinkLocalUnicast()) + rank(addr.Is6() == local.Unmap().Is6())
}
