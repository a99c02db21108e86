//go:build linux && cgo

package memory

import (
	"bytes"
	"fmt"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/memtest"
	"github.com/weft/weft/internal/registry"
	"github.com/weft/weft/memmon"
	"github.com/weft/weft/mr"
)

func TestRDMACacheStaysWithinItsCaps(t *testing.T) {
	const maxEntries, maxBytes = 64, 4 * mib
	eachEnvironment(t, func(t *testing.T, _ memmon.Mode) {
		eachBackend(t, func(t *testing.T, b backend) {
			d := b.connect(t, memtest.Map(t, page))
			ranges, baseline := scaled(200), kernelPinned(t)
			cache := newCache(t, d, mr.CacheConfig{MaxEntries: maxEntries, MaxBytes: maxBytes})
			buf := make([]byte, 64*ranges+mib)
			fill(buf, 12345)

			busy, mostEntries := map[int]*mr.Entry{}, 0
			for i := range ranges {
				// The first half runs into the cap on entries, the second into that on bytes.
				size := page
				if i >= ranges/2 {
					size = 128 * kib
				}
				entry, err := cache.Acquire(buf[64*i:][:size])
				require.NoError(t, err)
				if i%(ranges/8) == 0 {
					busy[64*i] = entry
				} else {
					entry.Release()
				}
				stats := cache.Stats()
				mostEntries = max(mostEntries, stats.Entries)
				require.LessOrEqual(t, stats.PinnedBytes, int64(maxBytes))
			}
			require.Equal(t, maxEntries, mostEntries)
			require.Greater(t, cache.Stats().PinnedBytes, int64(maxBytes*9/10))
			require.Equal(t, baseline+cache.Stats().PinnedBytes, kernelPinned(t))

			require.NoError(t, cache.Flush())
			for offset, entry := range busy {
				part := buf[offset:][:page]
				require.True(t, bytes.Equal(part, d.write(part, entry.Keys())))
				entry.Release()
			}
			require.Zero(t, cache.Stats().PinnedBytes)
			require.Equal(t, baseline, kernelPinned(t))
		})
	})
}

func TestRDMAMemlockLimit(t *testing.T) {
	eachBackend(t, func(t *testing.T, b backend) {
		for _, limit := range []int{8 * mib, 64 * kib} {
			t.Run(fmt.Sprint(limit), func(t *testing.T) {
				memtest.InChild(t, func() { testMemlockLimit(t, b, limit) })
			})
		}
	})
}

func testMemlockLimit(t *testing.T, b backend, limit int) {
	memtest.LimitMemlock(t, uint64(limit))
	d := b.connect(t, memtest.Map(t, page))
	baseline := kernelPinned(t)
	if baseline > int64(limit/8) {
		t.Skipf("this device's queues alone pin %d bytes", baseline)
	}
	cache := newCache(t, d, mr.CacheConfig{})
	send, buf := d.through(t, cache), memtest.Map(t, 16*mib)
	for i := range 12 {
		piece := buf[i*limit/8:][:limit/8]
		fill(middle(piece), i)
		require.True(t, bytes.Equal(middle(piece), send(piece, middle(piece))))
	}
	require.EqualValues(t, limit/2, cache.Stats().PinnedBytes)

	table := registry.NewTable(d)
	_, err := table.Register(buf, mr.RemoteRead)
	var refusal *mr.MemlockError
	require.ErrorAs(t, err, &refusal)
	require.ErrorIs(t, err, syscall.ENOMEM)
	require.Equal(t, []int64{16 * mib, int64(limit / 2), int64(limit)}, []int64{refusal.Requested, refusal.Pinned, refusal.Limit})
	_, err = cache.Acquire(buf)
	require.ErrorAs(t, err, &refusal)

	region, err := table.Alloc(limit*3/4, mr.RemoteRead) // fits only if idle entries make way
	require.NoError(t, err)
	_, err = table.Alloc(limit/2, mr.RemoteRead) // cannot fit
	require.ErrorAs(t, err, &refusal)
	require.EqualValues(t, limit*3/4, refusal.Pinned)

	require.NoError(t, region.Close())
	require.NoError(t, table.Close())
	require.Zero(t, mr.Pinned())
	require.Equal(t, baseline, kernelPinned(t))
}

// BenchmarkRDMAAcquire sets a hit against registering and deregistering, for 1 MiB.
func BenchmarkRDMAAcquire(b *testing.B) {
	deviceAddress(b)
	for _, backend := range backends {
		domain := backend.openDomain(b)
		for _, c := range []struct {
			name     string
			buf      []byte
			disabled bool
		}{
			{"register", make([]byte, mib), true},
			{"hit-heap", make([]byte, mib), false},
			{"hit-mapped", memtest.Map(b, mib), false},
		} {
			b.Run(backend.name+"/"+c.name, func(b *testing.B) {
				cache := newCache(b, domain, mr.CacheConfig{Disabled: c.disabled})
				for b.Loop() {
					entry, err := cache.Acquire(c.buf)
					if err != nil {
						b.Fatal(err)
					}
					entry.Release()
				}
			})
		}
	}
}
