package metrics

import (
	"fmt"
	"math"
	"os"
	"reflect"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/internal/rdmatest"
	"github.com/weft/weft/mr"
)

// gather maps each series to its value. A key is the name and then the label values, in the order of their names.
func gather(t testing.TB, collectors ...prometheus.Collector) map[string]float64 {
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(collectors...)
	gathered, err := registry.Gather()
	require.NoError(t, err)
	series := map[string]float64{}
	for _, family := range gathered {
		for _, metric := range family.GetMetric() {
			key := family.GetName()
			for _, label := range metric.GetLabel() {
				key += " " + label.GetValue()
			}
			series[key] = metric.GetCounter().GetValue() + metric.GetGauge().GetValue() + math.Round(metric.GetHistogram().GetSampleSum()*1e9)
			for _, bucket := range metric.GetHistogram().GetBucket() {
				series[fmt.Sprint(key, bucket.GetUpperBound())] = float64(bucket.GetCumulativeCount())
			}
		}
	}
	return series
}

// numberFields gives the numbers within v the values that follow *last, and each map one entry.
func numberFields(v reflect.Value, last *int) {
	switch v.Kind() {
	case reflect.Struct:
		for _, field := range v.Fields() {
			numberFields(field, last)
		}
	case reflect.Map:
		entry := reflect.New(v.Type().Elem()).Elem()
		numberFields(entry, last)
		v.Set(reflect.MakeMap(v.Type()))
		key := reflect.New(v.Type().Key()).Elem()
		if key.Kind() == reflect.String {
			key.SetString("odd\"\n\xff")
		}
		v.SetMapIndex(key, entry)
	default:
		*last++
		v.Set(reflect.ValueOf(*last).Convert(v.Type()))
	}
}

var sysfs = fstest.MapFS{
	"mlx5_0/ports/1/counters/port_xmit_data":     {Data: []byte("1000\n")},
	"mlx5_0/ports/1/counters/port_xmit_wait":     {Data: []byte("N/A (no PMA)\n")},
	"mlx5_0/ports/2/hw_counters/out_of_sequence": {Data: []byte("2000\n")},
	"mlx5_0/ports/2/hw_counters/lifespan":        {Data: []byte("10\n")},
	"mlx5_1/ports/1/counters/port_xmit_data":     {Data: []byte("3000\n")},
}

func someCards() ports {
	return portsOf(sysfs, []endpoint.Transport{
		{Name: "verbs", Devices: []endpoint.Device{{Name: "mlx5_0"}, {Name: "mlx5_0:2"}, {Name: "removed"}}},
		{Name: "ofi/verbs", Devices: []endpoint.Device{{Name: "mlx5_0"}}},
		{Name: "socket", Devices: []endpoint.Device{{Name: "lo"}, {Name: ""}}},
	})
}

func numbered(ports ports) (c *Collector, fields int) {
	var stats endpoint.Stats
	numberFields(reflect.ValueOf(&stats).Elem(), &fields)
	return newCollector("test", func() endpoint.Stats { return stats }, ports), fields
}

func TestEveryFieldOfStatsIsExportedOnce(t *testing.T) {
	c, fields := numbered(ports{})
	var want, got []float64
	for _, value := range gather(t, c) {
		got = append(got, value)
	}
	for i := range fields {
		want = append(want, float64(i+1))
	}
	require.ElementsMatch(t, want, got)
}

func TestLintsCleanAndIsDocumented(t *testing.T) {
	c, _ := numbered(someCards())
	problems, err := testutil.CollectAndLint(c)
	require.NoError(t, err)
	require.Empty(t, problems)

	page, err := os.ReadFile("../../docs/metrics.md")
	require.NoError(t, err)
	for _, f := range families {
		require.NotZero(t, testutil.CollectAndCount(c, "weft_"+f.name), f.name)
		require.Contains(t, string(page), "`weft_"+f.name+"`")
	}
}

func TestPortsAreThoseOfTheEndpoint(t *testing.T) {
	require.Equal(t, []reading{
		{"mlx5_0", "1", "counters", "port_xmit_data", 1000},
		{"mlx5_0", "2", "hw_counters", "out_of_sequence", 2000},
	}, someCards().read())
}

type pair struct {
	client, server *endpoint.Endpoint
	listener       *endpoint.Listener
}

func newPair(t testing.TB, host string, transports ...string) (p pair) {
	p.client = rdmatest.Own(endpoint.Open(endpoint.Config{Transports: transports}))(t)
	p.server = rdmatest.Own(endpoint.Open(endpoint.Config{Transports: transports}))(t)
	p.listener = rdmatest.Own(p.server.Listen(host + ":0"))(t)
	return p
}

func (p pair) connect(t testing.TB) (dialed, accepted *endpoint.Conn) {
	dialed = rdmatest.Own(p.client.Dial(t.Context(), p.listener.Addr().String()))(t)
	return dialed, rdmatest.Own(p.listener.Accept(t.Context()))(t)
}

func TestTwoEndpointsShareARegistry(t *testing.T) {
	p := newPair(t, "127.0.0.1", "socket")
	conn, accepted := p.connect(t)
	region := rdmatest.Own(p.server.Alloc(4096, mr.RemoteWrite))(t)
	require.NoError(t, conn.Put(t.Context(), region.Remote(), make([]byte, 100)))
	require.ErrorIs(t, conn.Get(t.Context(), make([]byte, 100), region.Remote()), mr.ErrAccess)
	require.NoError(t, conn.Send(t.Context(), []byte("hello")))
	_, err := accepted.Recv(t.Context(), make([]byte, 100))
	require.NoError(t, err)

	a, b := NewCollector(p.client, "a"), NewCollector(p.server, "b")
	series := gather(t, a, b)
	require.Subset(t, series, map[string]float64{
		"weft_operations_total a put socket":       1,
		"weft_operation_bytes_total a put socket":  100,
		"weft_operation_errors_total a get socket": 1,
		"weft_operation_bytes_total a send socket": 5,
		"weft_operation_bytes_total b recv socket": 5,
		"weft_operations_total b put socket":       0,
		"weft_peers b socket":                      1,
		"weft_region_bytes b":                      4096,
		"weft_regions a":                           0,
	})

	registry := prometheus.NewRegistry()
	require.NoError(t, registry.Register(a))
	require.ErrorAs(t, registry.Register(NewCollector(p.server, "a")), new(prometheus.AlreadyRegisteredError))
	require.ErrorContains(t, registry.Register(NewCollector(p.server, "\xff")), "UTF-8")
}

func TestPeersAddNoSeriesAndCountersNeverFall(t *testing.T) {
	p := newPair(t, "127.0.0.1", "socket")
	c := NewCollector(p.client, "a")
	p.connect(t)
	before := gather(t, c)
	check := func() {
		after := gather(t, c)
		require.Len(t, after, len(before))
		for key, value := range before {
			if strings.Contains(key, "_total ") {
				require.GreaterOrEqual(t, after[key], value, key)
			}
		}
		before = after
	}
	for range 20 {
		conn, _ := p.connect(t)
		require.NoError(t, conn.Send(t.Context(), []byte("hello")))
		check()
		require.NoError(t, conn.Close())
		check()
	}
	require.NoError(t, p.client.Close())
	check()
	require.Subset(t, before, map[string]float64{"weft_connections_total a socket": 21, "weft_peers a socket": 0, "weft_peers_lost_total a socket": 0})
}

func TestRDMAPortsAndCache(t *testing.T) {
	for _, transport := range []string{"verbs", "ofi/verbs"} {
		t.Run(transport, func(t *testing.T) {
			p := newPair(t, "["+rdmatest.Addr(t).String()+"]", transport)
			conn, _ := p.connect(t)
			c := NewCollector(p.client, "a")
			sum := func(prefix string) (total float64) {
				for key, value := range gather(t, c) {
					if strings.HasPrefix(key, prefix) {
						total += value
					}
				}
				return total
			}
			port := "weft_port_statistics_total " + conn.Path().Rails[0].Device.Name
			before := sum(port)
			region, data := rdmatest.Own(p.server.Alloc(1<<20, mr.RemoteWrite))(t), make([]byte, 1<<20)
			for range 3 {
				require.NoError(t, conn.Put(t.Context(), region.Remote(), data))
			}
			require.Greater(t, sum(port), before)
			require.Positive(t, sum("weft_cache_hits_total"))
			require.Positive(t, sum("weft_process_pinned_bytes"))
		})
	}
}
