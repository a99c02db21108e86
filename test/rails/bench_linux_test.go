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

var pingPong = harness.NewFunc(func(s *harness.Side, p pinging) time.Duration {
	message, start := make([]byte, 64), time.Now()
	for i := range 2 * p.Times {
		var err error
		if (i%2 == 0) == p.First {
			err = s.Conn.Send(s.Ctx, message)
		} else {
			_, err = s.Conn.Recv(s.Ctx, message)
		}
		if err != nil {
			require.NoError(s, err)
		}
	}
	return time.Since(start)
})

type pinging struct {
	First bool
	Times int
}

// BenchmarkLatency is half the round trip of a 64-byte message, with one link and with two.
func BenchmarkLatency(b *testing.B) {
	for _, transport := range harness.Only("ofi/tcp", "socket") {
		for _, megabits := range [][]int{{1000}, {1000, 1000}} {
			b.Run(fmt.Sprint(transport, megabits), func(b *testing.B) {
				dialer, listener := connect(b, harness.Begin(b, transport), harness.Config{}, megabits...)
				answered := pingPong.Start(listener, pinging{false, b.N})
				b.ReportMetric(float64(pingPong.On(dialer, pinging{true, b.N}))/float64(2*b.N), "ns/op")
				answered()
			})
		}
	}
}
