package rail

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/endpoint/internal/driver"
)

const allOps = driver.Put | driver.Get | driver.Atomic

func on(subnet string) driver.Info { return driver.Info{Addr: netip.MustParsePrefix(subnet)} }

func firstPlan(dialer, listener []driver.Info) []Match {
	return append(Plans(dialer, listener), nil)[0]
}

func TestPair(t *testing.T) {
	spare := driver.Info{Addr: netip.MustParsePrefix("10.0.0.1/24"), OnRoute: true, Spare: true}
	type infos = []driver.Info
	for name, test := range map[string]struct {
		dialer, listener infos
		want             []Match
	}{
		"in order":                {infos{{}, {}, {}}, infos{{}, {}}, []Match{{0, 0}, {1, 1}}},
		"by subnet":               {infos{on("10.0.1.1/24"), on("10.0.2.1/24")}, infos{on("10.0.2.2/24"), on("10.0.1.2/24")}, []Match{{0, 1}, {1, 0}}},
		"subnets first":           {infos{on("10.0.9.1/24"), on("10.0.2.1/24")}, infos{on("10.0.2.2/24"), {}}, []Match{{1, 0}, {0, 1}}},
		"by dialect":              {infos{{Dialect: "a"}, {Dialect: "b"}}, infos{{Dialect: "b"}, {Dialect: "c"}}, []Match{{1, 0}}},
		"only RDMA":               {infos{{Native: driver.Put}, {Native: allOps}}, infos{{}, {Native: allOps}}, []Match{{1, 1}}},
		"RDMA at an end":          {infos{{Native: allOps}, {}}, infos{{}, {}}, []Match{{0, 0}, {1, 1}}},
		"by the route":            {infos{{OnRoute: true}}, infos{{}, {OnRoute: true}}, []Match{{0, 1}}},
		"down in unlike hosts":    {infos{{Down: true}, {}, {}}, infos{{}, {}, {}}, []Match{{1, 1}, {2, 2}, {0, 0}}},
		"only twins are down":     {infos{{Down: true}, {}}, infos{{}, {Down: true}}, []Match{{1, 0}}},
		"one slot by chance":      {infos{{Slot: "a"}, {Slot: "b"}}, infos{{Slot: "b"}, {Slot: "c"}}, []Match{{0, 0}, {1, 1}}},
		"no spare":                {infos{{}, spare}, infos{{}, spare}, []Match{{0, 0}}},
		"a peer on the front end": {infos{on("10.1.0.1/24"), spare}, infos{on("10.0.0.2/24")}, []Match{{1, 0}}},
		"none":                    {infos{{}}, nil, nil},
	} {
		assert.Equal(t, test.want, firstPlan(test.dialer, test.listener), name)
	}
}

func TestPairUsesEachDeviceOnce(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	host := func() []driver.Info {
		infos := make([]driver.Info, random.IntN(60))
		for i := range infos {
			infos[i] = driver.Info{Dialect: fmt.Sprint(random.IntN(2)), Native: driver.Ops(random.IntN(8)) &^ driver.Ops(len(infos)%2)}
			infos[i].Addr, _ = netip.ParsePrefix(fmt.Sprintf("10.0.%d.1/%d", random.IntN(4), random.IntN(40)))
			infos[i].Down, infos[i].Slot = random.IntN(4) == 0, fmt.Sprint(random.IntN(30))
		}
		return infos
	}
	bothRDMA := func(a, b driver.Info) bool { return a.Native.RDMA() && b.Native.RDMA() }
	for range 200 {
		dialer, listener := host(), host()
		matches := firstPlan(dialer, listener)
		require.LessOrEqual(t, len(matches), maxRails)
		require.True(t, len(matches) == 0 || !dialer[matches[0].Dialer].Down && !listener[matches[0].Listener].Down)
		near, far := map[int]bool{}, map[int]bool{}
		for _, m := range matches {
			require.False(t, near[m.Dialer] || far[m.Listener])
			near[m.Dialer], far[m.Listener] = true, true
			require.Equal(t, dialer[m.Dialer].Dialect, listener[m.Listener].Dialect)
			if dialer[m.Dialer].Down || listener[m.Listener].Down {
				continue
			}
			require.Equal(t, bothRDMA(dialer[matches[0].Dialer], listener[matches[0].Listener]), bothRDMA(dialer[m.Dialer], listener[m.Listener]))
		}
	}
}
