package mr_test

import (
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/mr"
)

func TestPinnedCountsWholePagesOnce(t *testing.T) {
	baseline := mr.Pinned()
	registration, err := mr.Pin(&snapshotDevice{}, heapPages(2)[pageSize-1:][:2], mr.Local)
	require.NoError(t, err)
	require.Equal(t, baseline+int64(2*pageSize), mr.Pinned())
	require.NoError(t, registration.Close())
	require.NoError(t, registration.Close())
	require.Equal(t, baseline, mr.Pinned())
}

func TestPinEvictsIdleEntriesOfEveryCacheButNoBusyOne(t *testing.T) {
	d, buf := &snapshotDevice{room: 8 * pageSize}, heapPages(8)
	caches := []*mr.Cache{mr.NewCache(d, mr.CacheConfig{}), mr.NewCache(d, mr.CacheConfig{MaxBytes: 1 << 20})}
	for i := range 8 {
		sendThrough(t, caches[i%2], d, pageOf(buf, i))
	}
	busy, err := caches[0].Acquire(pageOf(buf, 0))
	require.NoError(t, err)

	registration, err := mr.Pin(d, heapPages(7), mr.Local)
	require.NoError(t, err)
	_, err = mr.Pin(d, heapPages(1), mr.Local)
	require.ErrorIs(t, err, syscall.ENOMEM)
	require.ErrorAs(t, err, new(*mr.MemlockError))
	require.Equal(t, pageOf(buf, 0), d.read(busy, pageOf(buf, 0)))

	busy.Release()
	for _, closer := range []interface{ Close() error }{registration, caches[0], caches[1]} {
		require.NoError(t, closer.Close())
	}
	require.Zero(t, d.registrations())
}

// What is in use always fits, so idle entries must never be the cause of a failure.
func TestConcurrentMissesAtTheLimitAllSucceed(t *testing.T) {
	const users = 4
	d, buf := &snapshotDevice{room: 2 * users * pageSize}, heapPages(users*16)
	c := openCache(t, d, mr.CacheConfig{})
	var group sync.WaitGroup
	for user := range users {
		group.Go(func() {
			for i := range 1000 {
				e, err := c.Acquire(pageOf(buf, user*16+i%16))
				if !assert.NoError(t, err) {
					return
				}
				e.Release()
			}
		})
	}
	group.Wait()
}
