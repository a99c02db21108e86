//go:build linux

package faults

import (
	"context"
	"os"
	"os/signal"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/test/internal/harness"
)

var processTests = []func(*Test){signalsStayGos, waitingIsFree, sleepersWakeOnOneCore}

func TestProcess(t *testing.T)     { harness.OnHost(t, processTests...) }
func TestRDMAProcess(t *testing.T) { harness.OnCards(t, processTests...) }

var nowhere *int

var faultAndTerminate = harness.NewStep(func(s *Side) {
	require.Panics(s, func() { *nowhere = 1 })
	caught := make(chan os.Signal, 1)
	signal.Notify(caught, unix.SIGTERM, unix.SIGINT)
	defer signal.Stop(caught)
	for _, sent := range []unix.Signal{unix.SIGTERM, unix.SIGINT} {
		require.NoError(s, unix.Kill(os.Getpid(), sent))
		require.Equal(s, sent, <-caught)
	}
})

// signalsStayGos also raises them in the middle of a handshake.
func signalsStayGos(t *Test) {
	_, peer := t.Pair(Config{})
	faultAndTerminate.On(peer, None{})
	t.Works(peer)

	dialSlowly(t, peer.Listen(), func() { faultAndTerminate.On(peer, None{}) })
	peer.Accept()
	t.Works(peer)
	require.NoError(t, t.Conn.Close())
}

// idles fails unless, in some second, the process uses at most 1% of a core while a Recv waits.
var idles = harness.NewStep(func(s *Side) {
	used := func() time.Duration {
		var usage unix.Rusage
		require.NoError(s, unix.Getrusage(unix.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	s.Eventually("the process is idle", func() bool {
		before := used()
		require.ErrorIs(s, recvError(s.Timeout(time.Second), s.Conn), context.DeadlineExceeded)
		return used()-before <= harness.Scale(time.Second/100, time.Second/20) // emulation makes each instruction dearer
	})
})

func waitingIsFree(t *Test) {
	doomed := t.Spawn(harness.Process{})
	doomed.Open(Config{})
	_, peer := t.Pair(Config{})
	idles.On(peer, None{})
	t.Works(peer)
	idles.On(peer, None{})

	peer.Dial(doomed.Listen())
	t.Connect(peer)
	doomed.Kill()
	idles.On(peer, None{})
}

// pingSleeper would take a minute, waiting for heartbeats, if a message did not wake its peer.
var pingSleeper = harness.NewStep(func(s *Side) {
	var allowed, one unix.CPUSet
	require.NoError(s, unix.SchedGetaffinity(0, &allowed))
	for cpu := 0; one.Count() == 0; cpu++ {
		if allowed.IsSet(cpu) {
			one.Set(cpu)
		}
	}
	threads, err := os.ReadDir("/proc/self/task")
	require.NoError(s, err)
	for _, thread := range threads { // the server inherits it
		id, _ := strconv.Atoi(thread.Name())
		require.NoError(s, unix.SchedSetaffinity(id, &one))
	}

	_, addr := echoServer(s)
	conn := s.Dial(addr)
	start := time.Now()
	for seed := range Seed(120) {
		time.Sleep(time.Duration(seed) * 20 * time.Microsecond)
		roundTrip(s, conn, seed)
	}
	require.Less(s, time.Since(start), 30*time.Second)
})

func sleepersWakeOnOneCore(t *Test) {
	pingSleeper.On(t.Spawn(harness.Process{Env: []string{"GOMAXPROCS=1"}}), None{})
}
