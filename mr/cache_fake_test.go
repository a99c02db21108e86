package mr_test

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/memmon"
	"github.com/weft/weft/mr"
)

var pageSize = os.Getpagesize()

// snapshotDevice keeps a copy of what it registers, as a card keeps the pages. A test
// writes only to new pages, so a copy that differs from the memory is a stale entry.
type snapshotDevice struct {
	room     int    // bytes that it can hold before ENOMEM; zero is unlimited
	blind    bool   // it keeps no copies
	during   func() // runs once the pages are taken
	closeErr error

	mu      sync.Mutex
	live    map[uint64]*snapshot
	bytes   int
	lastKey uint64
}

type snapshot struct {
	device *snapshotDevice
	key    uint64
	bounds memmon.Range
	pages  []byte
}

func (d *snapshotDevice) RegisterMemory(m mr.Memory, access mr.Access) (mr.Registration, error) {
	if access != mr.Local {
		return nil, errors.New("a cache asked for remote access")
	}
	s := &snapshot{device: d, bounds: memmon.RangeOf(m.Host)}
	if !d.blind {
		s.pages = append(s.pages, m.Host...)
	}
	if d.during != nil {
		d.during()
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.room > 0 && d.bytes+len(m.Host) > d.room {
		return nil, syscall.ENOMEM
	}
	if d.live == nil {
		d.live = map[uint64]*snapshot{}
	}
	d.lastKey++
	d.bytes += len(m.Host)
	s.key, d.live[d.lastKey] = d.lastKey, s
	return s, nil
}

func (s *snapshot) Keys() mr.Keys { return mr.Keys{Local: s.key} }

func (s *snapshot) Close() error {
	d := s.device
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.live[s.key] != nil {
		d.bytes -= int(s.bounds.End - s.bounds.Start)
		delete(d.live, s.key)
	}
	return d.closeErr
}

// read returns what the device would send for buf, or nil if e does not cover it.
func (d *snapshotDevice) read(e *mr.Entry, buf []byte) []byte {
	d.mu.Lock()
	defer d.mu.Unlock()
	s, want := d.live[e.Keys().Local], memmon.RangeOf(buf)
	if s == nil || want.Start < s.bounds.Start || want.End > s.bounds.End {
		return nil
	}
	return s.pages[want.Start-s.bounds.Start:][:len(buf)]
}

func (d *snapshotDevice) registrations() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.live)
}

// openCache returns a cache that must leave nothing behind when the test ends.
func openCache(t testing.TB, d *snapshotDevice, config mr.CacheConfig) *mr.Cache {
	c := mr.NewCache(d, config)
	t.Cleanup(func() {
		require.NoError(t, c.Close())
		require.Zero(t, d.registrations())
		require.Zero(t, c.Stats().PinnedBytes)
	})
	return c
}

// sendThrough returns what the device sees of buf through the cache.
func sendThrough(t testing.TB, c *mr.Cache, d *snapshotDevice, buf []byte) []byte {
	e, err := c.Acquire(buf)
	require.NoError(t, err)
	defer e.Release()
	return d.read(e, buf)
}

// heapPages returns n aligned pages of the Go heap, filled with a pattern.
func heapPages(n int) []byte {
	buf := make([]byte, (n+1)*pageSize)
	for i := range buf {
		buf[i] = byte(i / 7)
	}
	skip := -int(uintptr(unsafe.Pointer(&buf[0]))) & (pageSize - 1)
	return buf[skip:][:n*pageSize]
}

func pageOf(buf []byte, i int) []byte { return buf[i*pageSize:][:pageSize] }

func ExampleCache() {
	var device mr.Registrar = &snapshotDevice{} // in a program, a *verbs.PD or an *ofi.Domain
	cache := mr.NewCache(device, mr.CacheConfig{})
	tensor := make([]byte, 1<<16)
	for range 3 {
		entry, err := cache.Acquire(tensor)
		if err != nil {
			panic(err)
		}
		// Post an operation on tensor with entry.Keys().Local, and await its completion.
		entry.Release()
	}
	stats := cache.Stats()
	fmt.Println(stats.Misses, "miss,", stats.Hits, "hits")
	fmt.Println(cache.Close())
	// Output:
	// 1 miss, 2 hits
	// <nil>
}
