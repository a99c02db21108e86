//go:build linux && cgo

package card

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/endpoint/internal/fakecard"
	"github.com/weft/weft/endpoint/internal/traffic"
	"github.com/weft/weft/mr"
	"github.com/weft/weft/test/gpu/double"
)

func TestOnlySmallGetsToAGPUAreDeclined(t *testing.T) {
	if double.Loaded() == "" {
		double.Rerun(t, double.Current, t.Name())
		return
	}
	ends := newRig(t, 1, with(func(c *fakecard.Config) { c.GPU = true })).connect(t)
	region, err := ends[0].Table.AllocGPU(0, 4096, mr.Local)
	require.NoError(t, err)
	defer func() { require.NoError(t, region.Close()) }()
	_, keys := traffic.Share(t, ends[1], ends[0], 4096)
	link := ends[0].Link.(driver.OneSided)
	for _, test := range []struct {
		size          int
		put, declined bool
	}{{size: 1, declined: true}, {size: 64, declined: true}, {size: 65}, {size: 1, put: true}} {
		require.Equal(t, 1, link.Transfer([]driver.Transfer{{Local: driver.Whole(region).Slice(0, test.size), Keys: keys, Put: test.put}}))
		var results []driver.Result
		traffic.Await(t, func(s []driver.Status) bool {
			require.NoError(t, s[0].Err)
			results = link.Finished(results)
			return len(results) > 0
		}, link)
		require.Equal(t, []driver.Result{{Declined: test.declined}}, results, "%+v", test)
	}
}
