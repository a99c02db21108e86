package mr_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/mr"
)

func TestPreloadMakesEveryPartAHitOnEveryDevice(t *testing.T) {
	devices, buf := []*snapshotDevice{{}, {}}, heapPages(4)
	caches := []*mr.Cache{openCache(t, devices[0], mr.CacheConfig{}), openCache(t, devices[1], mr.CacheConfig{})}
	require.False(t, caches[0].Holds(buf))
	mr.Preload(buf, caches...)
	mr.Preload(buf, caches...)
	for i, c := range caches {
		require.True(t, c.Holds(buf))
		require.Equal(t, pageOf(buf, i), sendThrough(t, c, devices[i], pageOf(buf, i)))
		require.EqualValues(t, 1, c.Stats().Misses)
	}
}

func TestPreloadRegistersNothingThatCannotBeKept(t *testing.T) {
	buf := heapPages(4)
	for _, config := range []mr.CacheConfig{{Disabled: true}, {MaxBytes: int64(len(buf) - 1)}} {
		d := &snapshotDevice{}
		mr.Preload(buf, openCache(t, d, mr.CacheConfig{}), openCache(t, d, config))
		require.Zero(t, d.lastKey)
	}

	d := &snapshotDevice{}
	c := openCache(t, d, mr.CacheConfig{MaxBytes: int64(len(buf))})
	inUse, err := c.Acquire(heapPages(1))
	require.NoError(t, err)
	defer inUse.Release()
	mr.Preload(buf, c)
	mr.Preload(nil, c)
	require.EqualValues(t, 1, d.lastKey)
}
