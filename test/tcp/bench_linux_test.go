package tcp

import (
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/mr"
	"github.com/weft/weft/test/internal/harness"
)

// A load is one way to move bytes from one host to the other.
type load string

const (
	plainTCP load = "tcp"
	puts     load = "put"
	gets     load = "get"
	sends    load = "send"
	writes   load = "stream"
)

const (
	// Each of the callers puts or gets transferSize at a time, so that the link is busy while one waits for its answer.
	callers, transferSize = 4, 16 * mib
	writeSize             = mib

	warmUp, lap = 1500 * time.Millisecond, 100 * time.Millisecond
	pingPause   = time.Millisecond
	pingTag     = 1
)

// A run is a load that the dialer times.
type run struct {
	Load       load
	Pings      bool
	Laps       int
	Region     mr.Remote
	Sink, Echo string // plain TCP's addresses
}

type figures struct {
	Megabytes float64 // a second, at the destination
	P99       time.Duration
}

// arrived counts the bytes of a load, in the process that learns of them.
var arrived atomic.Int64

var countArrived = harness.NewFunc(func(*Side, None) int64 { return arrived.Load() })

func drain(read func([]byte) (int, error)) {
	for buf := make([]byte, writeSize); ; {
		n, err := read(buf)
		if arrived.Add(int64(n)); err != nil {
			return
		}
	}
}

// serveRun answers all that the run may send, until the test ends.
var serveRun = harness.NewFunc(func(s *Side, r run) run {
	r.Region = s.Alloc(transferSize, harness.Everything).Remote()
	r.Sink = s.ServeTCP(func(conn net.Conn) { drain(conn.Read) })
	r.Echo = s.ServeTCP(func(conn net.Conn) { _, _ = io.Copy(conn, struct{ io.Reader }{conn}) }) // the dialer reports what matters
	switch r.Load {
	case writes:
		go drain(s.Stream.Read)
	case sends:
		go drain(func(p []byte) (int, error) { return s.Conn.Recv(s.Ctx, p) })
	}
	if r.Pings {
		go func() {
			for buf, err := []byte{0}, error(nil); err == nil; {
				if _, _, err = s.Conn.RecvTagged(s.Ctx, pingTag, 0, buf); err == nil {
					err = s.Conn.SendTagged(s.Ctx, pingTag, buf)
				}
			}
		}()
	}
	return r
})

// step returns what each goroutine of the load does over and over, and their number.
func (r run) step(s *Side) (f func() error, goroutines int) {
	buf := Seed(1).Bytes(writeSize)
	write := func(w io.Writer) func() error {
		return func() error {
			_, err := w.Write(buf)
			return err
		}
	}
	switch r.Load {
	case plainTCP:
		return write(s.DialTCP(r.Sink)), 1
	case writes:
		return write(s.Stream), 1
	case sends:
		return func() error { return s.Conn.Send(s.Ctx, buf) }, 1
	}
	local := Seed(1).Fill(s.Alloc(transferSize, mr.Local).Bytes())
	return func() error {
		defer arrived.Add(transferSize)
		if r.Load == gets {
			return s.Conn.Get(s.Ctx, local, r.Region)
		}
		return s.Conn.Put(s.Ctx, r.Region, local)
	}, callers
}

// ping returns a round trip of one byte: on the load's own Conn, or beside plain TCP on a second connection.
func (r run) ping(s *Side) func() error {
	buf := []byte{0}
	if r.Load == plainTCP {
		conn := s.DialTCP(r.Echo)
		return func() (err error) {
			if _, err = conn.Write(buf); err == nil {
				_, err = conn.Read(buf)
			}
			return err
		}
	}
	return func() (err error) {
		if err = s.Conn.SendTagged(s.Ctx, pingTag, buf); err == nil {
			_, _, err = s.Conn.RecvTagged(s.Ctx, pingTag, 0, buf)
		}
		return err
	}
}

// play keeps the load up from before the laps until after them, and returns the pings' p99 within them.
var play = harness.NewFunc(func(s *Side, r run) (p99 time.Duration) {
	step, goroutines := r.step(s)
	start := time.Now().Add(warmUp)
	ctx, cancel := context.WithDeadline(s.Ctx, start.Add(time.Duration(r.Laps+1)*lap))
	defer cancel()
	s.Together(goroutines+1, func(s *Side, i int) {
		for i < goroutines && ctx.Err() == nil {
			require.NoError(s, step())
		}
		if i < goroutines || !r.Pings {
			return
		}
		var times []time.Duration
		for ping := r.ping(s); ctx.Err() == nil; time.Sleep(pingPause) {
			sent := time.Now()
			if require.NoError(s, ping()); time.Now().After(start) {
				times = append(times, time.Since(sent))
			}
		}
		slices.Sort(times)
		p99 = times[len(times)*99/100]
	})
	return p99
})

func measure(b *testing.B, w harness.Wire, r run) (f figures) {
	dialer, listener := connect(b, harness.Begin(b, "socket"), w, harness.Config{})
	counter := listener
	if r.Load == puts || r.Load == gets {
		counter = dialer
	}
	played := play.Start(dialer, serveRun.On(listener, r))
	time.Sleep(warmUp)
	before, start := countArrived.On(counter, None{}), time.Now()
	time.Sleep(time.Duration(r.Laps) * lap)
	f.Megabytes = float64(countArrived.On(counter, None{})-before) / 1e6 / time.Since(start).Seconds()
	f.P99 = played()
	dialer.Dismiss()
	listener.Dismiss()
	return f
}

// laps is what one iteration times.
const laps = 30

// BenchmarkRoundTrip times each load on a link of 4 Gb/s, alone and beside pings. Run it with -benchtime 1x.
func BenchmarkRoundTrip(b *testing.B) {
	for _, roundTrip := range []time.Duration{2 * time.Millisecond, 20 * time.Millisecond} {
		for _, company := range []string{"alone", "pings"} {
			var plain figures
			for _, l := range []load{plainTCP, puts, gets, sends, writes} {
				b.Run(fmt.Sprint(roundTrip, "/", company, "/", l), func(b *testing.B) {
					f := measure(b, harness.Wire{RoundTrip: roundTrip, Megabits: 4000}, run{Load: l, Pings: company == "pings", Laps: laps * b.N})
					if l == plainTCP {
						plain = f
					}
					f.report(b, plain)
				})
			}
		}
	}
}

func (f figures) report(b *testing.B, plain figures) {
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(f.Megabytes, "MB/s")
	if plain.Megabytes > 0 {
		b.ReportMetric(f.Megabytes/plain.Megabytes, "of-tcp")
	}
	if f.P99 > 0 {
		b.ReportMetric(f.P99.Seconds()*1e3, "p99-ms")
	}
}

const largeTransfer = 512 * mib

var timeTransfer = harness.NewFunc(func(s *Side, r run) time.Duration {
	local, start := Seed(1).Fill(s.Alloc(r.Region.Len(), mr.Local).Bytes()), time.Now()
	if r.Load == gets {
		require.NoError(s, s.Conn.Get(s.Ctx, local, r.Region))
		defer Seed(1).Check(s, local)
	} else {
		require.NoError(s, s.Conn.Put(s.Ctx, r.Region, local))
	}
	return time.Since(start)
})

// BenchmarkCappedFlows times one Put or Get of 512 MiB, the first of its connection, where each flow has 500 Mb/s.
// Run it with -benchtime 1x.
func BenchmarkCappedFlows(b *testing.B) {
	w := harness.Wire{RoundTrip: 200 * time.Microsecond, FlowMegabits: 500}
	var plain figures
	b.Run(string(plainTCP), func(b *testing.B) {
		plain = measure(b, w, run{Load: plainTCP, Laps: laps * b.N})
		plain.report(b, plain)
	})
	for _, l := range []load{puts, gets} {
		b.Run(string(l), func(b *testing.B) {
			var took time.Duration
			for range b.N {
				dialer, listener := connect(b, harness.Begin(b, "socket"), w, harness.Config{})
				took += timeTransfer.On(dialer, run{Load: l, Region: listener.Alloc(largeTransfer, harness.Everything, 1)})
				dialer.Dismiss()
				listener.Dismiss()
			}
			figures{Megabytes: float64(b.N) * largeTransfer / 1e6 / took.Seconds()}.report(b, plain)
		})
	}
}
