// Package bell lets one goroutine sleep in Go's netpoller until a descriptor is
// ready, an alarm is due or somebody rings.
//
// A descriptor that sits in the netpoller wakes an idle thread on each of its events,
// which costs more than a whole message does. So a bell watches a descriptor only
// from Watch until its first event, and a link that is being polled wakes nobody.
//
// One goroutine at a time calls Wait. Everything else is safe from any goroutine,
// also after Close. Wait may return for no reason.
package bell

// Interest is what to wait for on a descriptor.
type Interest uint8

// The interests, combined with |.
const (
	Readable Interest = 1 << iota
	Writable
)
