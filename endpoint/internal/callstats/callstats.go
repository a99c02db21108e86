// Package callstats counts the calls of package rpc by method, for an endpoint's Stats.
package callstats

import (
	"maps"
	"math/bits"
	"sync"
	"sync/atomic"
	"time"
)

// CodeNames are those of the codes that a call can end with, by number.
var CodeNames = [...]string{
	"OK", "Canceled", "Unknown", "InvalidArgument", "DeadlineExceeded", "NotFound", "AlreadyExists", "PermissionDenied", "ResourceExhausted",
	"FailedPrecondition", "Aborted", "OutOfRange", "Unimplemented", "Internal", "Unavailable", "DataLoss", "Unauthenticated",
}

const (
	// Other stands for the methods that are not counted by name.
	Other = "(other)"
	// maxMethods bounds those that are, since a program may make names up.
	maxMethods = 1024
	// Buckets is the number of bounds that durations are sorted by.
	Buckets = 12
)

// Bound returns the longest duration in a bucket: from 4 µs to 17 s, in steps of four.
func Bound(bucket int) time.Duration { return 4 * time.Microsecond << (2 * bucket) }

// A Method counts the calls that have ended.
type Method struct {
	Codes     [len(CodeNames)]atomic.Uint64
	Durations [Buckets + 1]atomic.Uint64 // the last is for those above every bound
	Total     atomic.Int64               // nanoseconds
}

// Count adds one call. The code is an index of CodeNames.
func (m *Method) Count(code int, took time.Duration) {
	m.Codes[code].Add(1)
	m.Durations[min((bits.Len64(uint64(max(took-1, 0)/Bound(0)))+1)/2, Buckets)].Add(1)
	m.Total.Add(int64(took))
}

// A Table holds the methods of one side. The zero Table is empty, and its methods are safe from any goroutine.
type Table struct {
	adding  sync.Mutex
	methods atomic.Pointer[map[string]*Method] // never changed in place
}

// Tables are those of an endpoint.
type Tables struct{ Made, Served Table }

// All returns the methods by name. The caller does not change the map.
func (t *Table) All() map[string]*Method {
	if methods := t.methods.Load(); methods != nil {
		return *methods
	}
	return nil
}

// Of returns the counts for name.
func (t *Table) Of(name string) *Method {
	all := t.All()
	if m := all[name]; m != nil {
		return m
	}
	if len(all) >= maxMethods && name != Other {
		return t.Of(Other)
	}
	t.adding.Lock()
	defer t.adding.Unlock()
	if m := t.All()[name]; m != nil {
		return m
	}
	more := map[string]*Method{name: {}}
	maps.Copy(more, t.All())
	t.methods.Store(&more)
	return more[name]
}
