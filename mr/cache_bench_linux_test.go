package mr_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/memtest"
	"github.com/weft/weft/mr"
)

// BenchmarkCacheHit times an Acquire and its Release, visiting all entries in random order.
func BenchmarkCacheHit(b *testing.B) {
	const size = 256
	for _, kind := range []struct {
		name   string
		mapped bool
		skip   int
	}{{"heap", false, 0}, {"heap-interior", false, 8}, {"mapped", true, 0}} {
		for _, entries := range []int{10_000, 100_000} {
			b.Run(fmt.Sprintf("%s/%d", kind.name, entries), func(b *testing.B) {
				buf := make([]byte, entries*size)
				if kind.mapped {
					memtest.NeedUserfaultfd(b)
					buf = memtest.Map(b, entries*size)
				}
				c := openCache(b, &snapshotDevice{blind: true}, mr.CacheConfig{MaxEntries: entries, MaxBytes: 1 << 40})
				use := func(part []byte) {
					e, err := c.Acquire(part)
					if err != nil {
						b.Fatal(err)
					}
					e.Release()
				}
				for i := range entries {
					use(buf[i*size:][:size])
				}
				order, next := rand.New(rand.NewPCG(1, 1)).Perm(entries), 0
				b.ReportAllocs()
				for b.Loop() {
					use(buf[order[next]*size:][kind.skip:size])
					if next++; next == entries {
						next = 0
					}
				}
				require.Equal(b, entries, c.Stats().Entries)
			})
		}
	}
}

// BenchmarkCacheMiss times what the cache adds to a registration, with an eviction.
func BenchmarkCacheMiss(b *testing.B) {
	const pages = 64
	for name, buf := range map[string][]byte{"heap": heapPages(pages), "mapped": memtest.Map(b, pages*pageSize)} {
		b.Run(name, func(b *testing.B) {
			c := openCache(b, &snapshotDevice{blind: true}, mr.CacheConfig{MaxEntries: pages / 2})
			for i := 0; b.Loop(); i++ {
				e, err := c.Acquire(pageOf(buf, i%pages))
				require.NoError(b, err)
				e.Release()
			}
		})
	}
}
