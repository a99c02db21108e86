//go:build linux

package faults

import (
	"context"
	"errors"
	"io"
	"net"
	"os/exec"
	"regexp"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/mr"
	"github.com/weft/weft/test/internal/harness"
)

var descriptorTests = []func(*Test){firstOpenSurvivesShortage, everyStepUnwinds, acceptUnwinds, childrenInheritNothing}

func TestDescriptors(t *testing.T)     { harness.OnHost(t, descriptorTests...) }
func TestRDMADescriptors(t *testing.T) { harness.OnCards(t, descriptorTests...) }

// enough is more descriptors than any step needs.
const enough = 64

var ballast []int

// starve leaves the process just that many descriptors, until relieve.
func starve(s *Side, spare int) {
	require.NoError(s, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 4 * enough, Max: 4 * enough}))
	for fd, err := unix.Dup(0); err == nil; fd, err = unix.Dup(0) {
		ballast = append(ballast, fd)
	}
	for _, fd := range ballast[:spare] {
		require.NoError(s, unix.Close(fd))
	}
	ballast = ballast[spare:]
}

func relieve(s *Side) {
	for _, fd := range ballast {
		require.NoError(s, unix.Close(fd))
	}
	ballast = nil
}

func starved(s *Side, spare int, step func() error) error {
	starve(s, spare)
	defer relieve(s)
	return s.Promptly(0, step)
}

func openAndClose(s *Side) error {
	e, err := endpoint.Open(s.Expand(Config{}))
	if err == nil {
		err = e.Close()
	}
	return err
}

var openStarved = harness.NewProc(func(s *Side, spare int) {
	_ = starved(s, spare, func() error { return openAndClose(s) }) // what matters is the next attempt
})

// firstOpenSurvivesShortage runs out while the libraries are being loaded.
func firstOpenSurvivesShortage(t *Test) {
	t.Open(Config{})
	for spare := range rounds(8, 2, 1) {
		peer := t.Spawn(harness.Process{Fresh: true})
		openStarved.On(peer, spare)
		peer.Open(Config{})
		t.Connect(peer)
		t.Works(peer)
	}
}

var unwindEveryStep = harness.NewProc(func(s *Side, target harness.Target) {
	keep := func(c io.Closer, err error) error {
		if err == nil {
			s.Cleanup(func() { assert.NoError(s, c.Close()) })
		}
		return err
	}
	buf := make([]byte, target.Whole.Len())
	steps := []struct {
		name string
		run  func() error
	}{
		{"open", func() error { return openAndClose(s) }},
		{"listen", func() error { return keep(s.Endpoint.Listen(net.JoinHostPort(s.Host, "0"))) }},
		{"dial", func() error { return keep(s.Endpoint.Dial(s.Ctx, target.Addr)) }},
		{"alloc", func() error { return keep(s.Endpoint.Alloc(mib, harness.Everything)) }},
		{"register", func() error { return keep(s.Endpoint.Register(buf, harness.Everything)) }},
		{"put", func() error { return s.Conn.Put(s.Ctx, target.Whole, buf) }}, // starts a card's cache and monitor
	}
	for _, step := range steps {
		for spare, err := 0, errors.ErrUnsupported; err != nil; spare++ {
			require.Less(s, spare, enough, "%s: %v", step.name, err)
			if s.Open(Config{}); step.name == "put" {
				s.Dial(target.Addr)
			}
			if err = starved(s, spare, step.run); err != nil {
				require.ErrorContains(s, err, "weft: "+step.name)
				require.NoError(s, step.run(), "%s, after %v", step.name, err)
			}
			require.NoError(s, s.Endpoint.Close())
			require.Empty(s, harness.Leaks(), "%s with %d descriptors: %v", step.name, spare, err)
		}
	}
})

func everyStepUnwinds(t *Test) {
	t.Open(Config{})
	target := harness.Target{Addr: t.Listen(), Whole: t.Alloc(256*kib, mr.RemoteWrite).Remote()}
	unwindEveryStep.On(t.Spawn(harness.Process{Fresh: true}), target)
}

var (
	listenStarved = harness.NewFunc(func(s *Side, spare int) harness.Target {
		s.Open(Config{})
		target := harness.Target{Addr: s.Listen(), Whole: s.Alloc(kib, mr.RemoteWrite).Remote()}
		starve(s, spare)
		return target
	})
	relieving    = harness.NewStep(relieve)
	closeCleanly = harness.NewStep(func(s *Side) {
		require.NoError(s, s.Endpoint.Close())
		require.Empty(s, harness.Leaks())
	})
)

func acceptUnwinds(t *Test) {
	t.Open(Config{})
	peer := t.Spawn(harness.Process{Fresh: true})
	for spare, err := 0, errors.ErrUnsupported; err != nil; spare++ {
		require.Less(t, spare, enough, err)
		target := listenStarved.On(peer, spare)
		connect := func(ctx context.Context) error {
			conn, err := t.Endpoint.Dial(ctx, target.Addr)
			if err != nil {
				return err
			}
			return conn.Put(ctx, target.Whole, make([]byte, kib)) // the listener's last step comes after the dialer's
		}
		err = connect(t.Timeout(harness.Scale(500*time.Millisecond, 3*time.Second)))
		relieving.On(peer, None{})
		if err != nil {
			require.NoError(t, connect(t.Ctx))
		}
		closeCleanly.On(peer, None{})
	}
}

// startChildren does so without a pause while connections come and go, so that it also meets
// a descriptor that is inheritable for only a moment.
var startChildren = harness.NewStep(func(s *Side) {
	inherited := func() string {
		listing, err := exec.Command("find", "/proc/self/fd/", "-printf", `%l\n`).Output()
		require.NoError(s, err)
		return regexp.MustCompile(`\d+`).ReplaceAllString(string(listing), "") // its own pipes and its id differ
	}
	before := inherited()
	var done atomic.Bool
	s.Together(2, func(s *Side, i int) {
		if i == 0 {
			for !done.Load() {
				require.Equal(s, before, inherited())
			}
			return
		}
		defer done.Store(true)
		s.Open(Config{})
		addr := s.Listen()
		for range rounds(100, 5, 2) {
			near, far := s.Dial(addr), s.Accept()
			require.NoError(s, near.Put(s.Ctx, s.Alloc(256*kib, mr.RemoteWrite).Remote(), make([]byte, 256*kib)))
			require.Equal(s, before, inherited())
			require.NoError(s, errors.Join(near.Close(), far.Close()))
		}
	})
})

func childrenInheritNothing(t *Test) { startChildren.On(t.Spawn(harness.Process{Fresh: true}), None{}) }
