package main

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/test/internal/harness"
)

var (
	duration = flag.Duration("duration", time.Minute, "how long to run")
	clients  = flag.Int("clients", 5, "client processes")
	seed     = flag.Uint64("seed", 1, "of the operations and the faults; timing still varies")
)

func main() {
	if os.Getenv("WEFT_RDMA_ADDR") != "" { // a card is in the host's network
		harness.Main(run)
	}
	harness.MainInOwnNetwork(run)
}

func run() int {
	flag.Parse()
	transports := harness.HostTransports()
	if os.Getenv("WEFT_RDMA_ADDR") != "" {
		transports = append(harness.CardTransports(), transports...)
	}
	if harness.HasOwnNetwork() {
		transports = append(transports, harness.OnlyRails()...)
	} else {
		fmt.Println("soak: it has no network of its own, so no link will be slow or lossy")
	}
	if flag.NArg() > 0 || *duration < time.Second || *clients < 1 || *clients > 64 || len(transports) == 0 {
		fmt.Fprintln(os.Stderr, "soak: it takes no arguments, a -duration of 1s or more, 1 to 64 -clients, and at least one transport")
		return 2
	}
	fmt.Printf("soak: %d clients on %s for %v\n", *clients, strings.Join(transports, ", "), *duration)
	if err := harness.Play(transports[0], func(s *harness.Side) { soak(s, transports) }); err != nil {
		fmt.Fprintln(os.Stderr, "soak: failed:", err)
		return 1
	}
	fmt.Println("soak: passed")
	return 0
}

// A client is one process after another that writes the same journals.
type client struct {
	job      job
	peer     *harness.Peer
	ended    func() harness.None
	progress []uint64
	moved    []time.Time
}

type tormentor struct {
	*harness.Side
	random                       *rand.Rand
	server                       *harness.Peer
	clients                      []*client
	stops, kills, squeezes, cuts int
}

func soak(s *harness.Side, transports []string) {
	t := &tormentor{Side: s, random: rand.New(rand.NewPCG(*seed, 0)), server: s.Spawn(harness.Measured)}
	if harness.HasOwnNetwork() {
		s.MakeNetwork()
	}
	var served []string // by the endpoint that was opened last
	var target harness.Target
	for i := range *clients {
		transport := transports[i*min(len(transports), *clients) / *clients]
		if !slices.Contains(served, transport) {
			if served = slices.DeleteFunc(slices.Clone(transports), isRails); isRails(transport) { // its devices are named
				served = []string{transport}
			}
			t.server.Open(harness.Config{Transports: served, PeerTimeout: peerTimeout})
			target = serve.On(t.server, harness.None{})
		}
		c := &client{job: job{Transport: transport, Addr: target.Addr, Fragile: target.Whole}, progress: make([]uint64, writers)}
		for range writers {
			c.job.Journals, c.moved = append(c.job.Journals, newJournal.On(t.server, harness.None{})), append(c.moved, time.Now())
		}
		t.clients = append(t.clients, c)
		t.start(c)
	}

	var samples []harness.Footprint
	start := time.Now()
	for shown := start; time.Since(start) < *duration; {
		t.sleep(time.Second)
		t.fault()
		t.checkProgress()
		if samples = append(samples, t.server.Footprint()); time.Since(shown) > 10*time.Second {
			shown = time.Now()
			t.show(time.Since(start), samples[len(samples)-1])
		}
	}
	for _, c := range t.clients {
		finish.On(c.peer, harness.None{})
		c.ended()
		for _, j := range c.job.Journals {
			audit.On(t.server, j)
		}
	}
	t.checkProgress()
	t.show(time.Since(start), samples[len(samples)-1])
	checkFlat(s, samples)
}

func isRails(transport string) bool { return transport == harness.Rails }

func (t *tormentor) start(c *client) {
	c.job.Seed = t.random.Uint64()
	c.peer = t.Spawn(harness.Process{Fresh: true, Transport: c.job.Transport})
	c.ended = work.Start(c.peer, c.job)
}

func (t *tormentor) sleep(most time.Duration) {
	time.Sleep(time.Duration(t.random.Int64N(int64(most))))
}

func (t *tormentor) fault() {
	c := t.clients[t.random.IntN(len(t.clients))]
	switch t.random.IntN(9) {
	case 0:
		t.pause(t.server, peerTimeout*3/4) // long enough for a cancelled transfer on a card to cost its connection
	case 1:
		t.pause(c.peer, 2*peerTimeout)
	case 2, 3:
		t.pause(c.peer, peerTimeout/4)
	case 4:
		t.slowDown()
	case 5:
		t.squeeze(harness.Link{LossPercent: 1 + t.random.IntN(5)}, peerTimeout/2)
	case 6:
		t.cuts++
		cutFiles.On(t.server, 20)
	default:
		t.kills++
		c.peer.Kill()
		t.start(c)
	}
}

// slowDown has all clients share a link on which a large transfer outlasts PeerTimeout. That must lose nobody.
func (t *tormentor) slowDown() {
	time.Sleep(time.Second) // for the losses of the fault before
	before := lostPeers.On(t.server, harness.None{})
	t.squeeze(harness.Link{Kilobits: 4000 + t.random.IntN(16_000)}, peerTimeout*5/4)
	require.Equal(t, before, lostPeers.On(t.server, harness.None{}), "peers that the server has lost")
}

func (t *tormentor) squeeze(link harness.Link, d time.Duration) {
	if harness.HasOwnNetwork() {
		t.squeezes++
		t.Shape(link)
		time.Sleep(d)
		t.Shape(harness.Link{})
	}
}

func (t *tormentor) pause(peer *harness.Peer, most time.Duration) {
	t.stops++
	peer.Stop()
	t.sleep(most)
	peer.Continue()
}

func (t *tormentor) checkProgress() {
	for _, c := range t.clients {
		for i, j := range c.job.Journals {
			if count := committed.On(t.server, j); count != c.progress[i] {
				require.Greater(t, count, c.progress[i], "a count went back")
				c.progress[i], c.moved[i] = count, time.Now()
			} else if time.Since(c.moved[i]) > 15*peerTimeout {
				c.peer.Signal(unix.SIGQUIT) // shows its goroutines
				c.ended()
				require.FailNow(t, "a client hangs", c.job.Transport)
			}
		}
	}
}

func (t *tormentor) show(elapsed time.Duration, last harness.Footprint) {
	var records uint64
	for _, c := range t.clients {
		for _, count := range c.progress {
			records += count
		}
	}
	fmt.Printf("%8v  %9d records  %4d stops  %4d kills  %4d bad links  %4d cut files  server: %4d MiB, %3d descriptors\n",
		elapsed.Round(time.Second), records, t.stops, t.kills, t.squeezes, t.cuts, last.Resident>>20, last.Descriptors)
}

// checkFlat compares the least of the last third with the most of the first, since peers come and go.
func checkFlat(s *harness.Side, samples []harness.Footprint) {
	third := (len(samples) + 2) / 3
	growth := func(of func(harness.Footprint) int) int {
		order := func(a, b harness.Footprint) int { return of(a) - of(b) }
		return of(slices.MinFunc(samples[len(samples)-third:], order)) - of(slices.MaxFunc(samples[:third], order))
	}
	if third < 3 { // the server is still warming up
		fmt.Println("soak: too short to judge growth")
		return
	}
	require.LessOrEqual(s, growth(func(s harness.Footprint) int { return s.Descriptors }), 8, "growth of the server's descriptors")
	if !harness.Instrumented {
		require.LessOrEqual(s, growth(func(s harness.Footprint) int { return s.Resident }), *clients*8<<20, "growth of the server's memory")
	}
}
