//go:build linux && cgo

package memmon_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/cgo/uffd/uffdtest"
	"github.com/weft/weft/internal/memtest"
	"github.com/weft/weft/memmon"
)

func forwardToC(t *testing.T) (*memmon.Monitor, uffdtest.Cache) {
	m := openWatching(t)
	cache := uffdtest.NewCache(m.Hooks())
	t.Cleanup(func() {
		m.Close()
		cache.Free()
	})
	require.NoError(t, m.Forward(cache.Notifier()))
	return m, cache
}

// addUntilHit outlasts notifications of earlier changes, which remove a new entry too.
func addUntilHit(t *testing.T, cache uffdtest.Cache, buf []byte) {
	hit := func() bool { return cache.Add(buf) == nil && cache.Hit() }
	if !hit() {
		require.Eventually(t, hit, patience, pause/10)
	}
}

func TestCacheInCNeverHitsAfterAChange(t *testing.T) {
	memtest.SetProcessors(t, 1)
	for _, replacement := range memtest.Replacements {
		t.Run(replacement.Name, func(t *testing.T) {
			_, cache := forwardToC(t)
			buf, spare := memtest.Map(t, 4*page), memtest.Map(t, 4*page)
			for range 100 {
				addUntilHit(t, cache, buf)
				require.NoError(t, replacement.Apply(buf, spare))
				require.False(t, cache.Hit())
			}
			require.Eventually(t, func() bool { return !cache.Holds() }, patience, pause)
			cache.Stop()
			require.Zero(t, watchedMappings(t, nil))
		})
	}
}

func TestDiscardingUnderTheSubscribersLockDoesNotDeadlock(t *testing.T) {
	_, cache := forwardToC(t)
	buf := memtest.Map(t, page)
	addUntilHit(t, cache, buf)
	require.True(t, cache.DiscardLocked(buf))
	require.Eventually(t, func() bool { return !cache.Holds() }, patience, pause)
}

func TestWatchFromCOutlivesAnUnmapBesideIt(t *testing.T) {
	_, cache := forwardToC(t)
	buf := memtest.Map(t, 3*page)
	addUntilHit(t, cache, buf[2*page:])
	require.NoError(t, memtest.Unmap(buf[page:2*page]))
	require.Eventually(t, cache.Hit, patience, pause)

	require.NoError(t, unix.Madvise(buf[2*page:], unix.MADV_DONTNEED))
	require.False(t, cache.Hit())
}

func TestNotifyReachesC(t *testing.T) {
	m, cache := forwardToC(t)
	buf := memtest.Map(t, page)
	addUntilHit(t, cache, buf)
	memmon.Notify(memmon.RangeOf(buf))
	require.False(t, cache.Hit())

	require.ErrorIs(t, m.Forward(cache.Notifier()), unix.EBUSY)
	require.ErrorIs(t, m.Forward(nil, nil), unix.EINVAL)
}
