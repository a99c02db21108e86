package rails

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/mr"
	"github.com/weft/weft/test/internal/harness"
)

const benchSize = 32 << 20

type putting struct {
	To    mr.Remote
	Times int
}

var timePuts = harness.NewFunc(func(s *harness.Side, p putting) time.Duration {
	source := harness.Seed(1).Fill(s.Alloc(benchSize, mr.Local).Bytes())
	start := time.Now()
	for range p.Times {
		require.NoError(s, s.Conn.Put(s.Ctx, p.To, source))
	}
	return time.Since(start)
})

// BenchmarkAggregation puts 32 MiB at a time over links of the rates in its name, in Mbit/s.
// All claim the same speed, so the shares come from measurement. The figure of-sum is the
// throughput over the sum of the rates, and includes TCP's own overhead.
func BenchmarkAggregation(b *testing.B) {
	for _, transport := range harness.Only("ofi/tcp", "socket") {
		for _, megabits := range [][]int{{1000}, {1000, 1000}, {1000, 250}, {100, 1000}} {
			b.Run(fmt.Sprint(transport, megabits), func(b *testing.B) {
				dialer, listener := connect(b, harness.Begin(b, transport), harness.Config{}, megabits...)
				to := listener.Alloc(benchSize, mr.RemoteWrite, 0)
				timePuts.On(dialer, putting{to, 1}) // lets TCP and the rails' meters settle
				took := timePuts.On(dialer, putting{to, b.N})
				listener.Holds(to, harness.Seed(1).Bytes(benchSize))

				sum := 0
				for _, rate := range megabits {
					sum += rate
				}
				megabytes := float64(b.N) * benchSize / 1e6 / took.Seconds()
				b.ReportMetric(float64(took)/float64(b.N), "ns/op")
				b.ReportMetric(megabytes, "MB/s")
				b.ReportMetric(megabytes*8/float64(sum), "of-sum")
			})
		}
	}
}
