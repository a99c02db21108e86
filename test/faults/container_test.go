//go:build linux

package faults

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/internal/memtest"
	"github.com/weft/weft/test/internal/harness"
)

func TestContainers(t *testing.T) {
	harness.NeedNamespaces(t)
	harness.On(t, harness.Only("ofi/shm"), tinyShmIsExplained, fullShmSparesOthers, killedProcessesLeaveNoFiles,
		sweepSparesTheLiving, crossProcessCopyMayBeDenied, pidNamespacesMayDiffer)
}

var shmOrSocket = Config{Transports: []string{"ofi/shm", "socket"}}

// contained runs step in a process with its own mounts, which the peers that it starts share.
func contained[A any](t *Test, step harness.Func[A, None], arg A) {
	step.On(t.Spawn(harness.Process{Namespaces: unix.CLONE_NEWNS}), arg)
}

var useTinyShm = harness.NewStep(func(s *Side) {
	require.NoError(s, harness.MountShm("1m"))
	_, err := endpoint.Open(s.Expand(Config{}))
	require.ErrorIs(s, err, unix.ENOSPC)
	require.Regexp(s, `needs \d+ KiB free in /dev/shm, and there are 1024 KiB.*--shm-size`, err.Error())

	conn, peer := s.Pair(shmOrSocket)
	require.Equal(s, "socket", conn.Path().Transport)
	require.Contains(s, conn.Path().Rejected[0].Reason, "KiB free")
	s.Works(peer)
})

func tinyShmIsExplained(t *Test) { contained(t, useTinyShm, None{}) }

var fillShm = harness.NewStep(func(s *Side) {
	require.NoError(s, harness.MountShm("2g")) // the provider wants to see room for a queue for each processor
	first, peer := s.Pair(shmOrSocket)
	require.Equal(s, "ofi/shm", first.Path().Transport)
	require.NoError(s, unix.Mount("", harness.ShmFolder, "", unix.MS_REMOUNT, "size=64m"))

	conns := make([]*endpoint.Conn, 40)
	dialAll(s, peer.Listen(), conns)
	last := s.Dial(peer.Listen())
	for tries := 0; last.Path().Transport == "ofi/shm" && tries < 40; tries++ {
		last = s.Dial(peer.Listen())
	}
	require.True(s, last.Path().Fallback)
	require.Contains(s, last.Path().Rejected[0].Reason, harness.ShmFolder)

	// With not a page left, a write to one that was not reserved would raise SIGBUS.
	hog := harness.ShmFolder + "/hog"
	require.ErrorIs(s, os.WriteFile(hog, make([]byte, 64*mib), 0o600), unix.ENOSPC)
	whole, buf := peer.Alloc(2*mib, harness.Everything, 1), Seed(1).Bytes(2*mib)
	for _, conn := range append(conns, first, last) {
		require.NoError(s, errors.Join(conn.Put(s.Ctx, whole, buf), conn.Get(s.Ctx, buf, whole)))
		for range 300 { // once round the provider's queue
			require.NoError(s, conn.Put(s.Ctx, whole, buf[:100]))
		}
	}
	Seed(1).Check(s, buf)
	require.NoError(s, os.Remove(hog))
})

func fullShmSparesOthers(t *Test) { contained(t, fillShm, None{}) }

var killAndRestart = harness.NewProc(func(s *Side, times int) {
	require.NoError(s, harness.MountShm("2g"))
	conn, steady := s.Pair(Config{})
	defer keepWorking(s, conn, steady)()
	for round := range times {
		victim := s.Spawn(harness.Process{Namespaces: uintptr(round % 2 * unix.CLONE_NEWPID)}) // in which it is always process 1
		victim.Open(Config{})
		if round%2 == 1 {
			dialItself.On(victim, None{})
			victim.Kill()
			continue
		}
		var kill sync.Once // while it has files of its own
		_, _ = s.Endpoint.Dial(s.Ctx, s.Relay(victim.Listen(), func() {
			if mapped, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", victim.Pid())); bytes.Contains(mapped, []byte(harness.ShmFolder)) {
				kill.Do(func() { victim.Signal(unix.SIGKILL) })
			}
		}))
		kill.Do(func() { require.Fail(s, "the victim made no files") })
		victim.Kill()
		require.LessOrEqual(s, len(harness.ShmFiles()), 3)
	}
	s.Connect(steady)
	require.Empty(s, harness.ShmFiles())
})

// sweepSparesTheLiving has endpoints opened, and so the folder swept, at each step of a handshake.
func sweepSparesTheLiving(t *Test) {
	_, peer := t.Pair(Config{})
	dialSlowly(t, peer.Listen(), func() { require.NoError(t, openAndClose(t.Side)) })
	peer.Accept()
	t.Works(peer)
	require.NoError(t, t.Conn.Close())
}

var dialItself = harness.NewStep(func(s *Side) { require.NoError(s, s.Dial(s.Listen()).Send(s.Ctx, nil)) })

func killedProcessesLeaveNoFiles(t *Test) { contained(t, killAndRestart, rounds(100, 5, 0)) }

// moveAllSizes sends to the peer, and puts and gets, from 1 byte to 16 MiB.
func moveAllSizes(s *Side, peer *harness.Peer) {
	for _, size := range []int{1, 5 * kib, 300 * kib, 16 * mib} {
		m := Message{Size: size, Seed: 1}
		received := harness.Expecting.Start(peer, []Message{m})
		s.Send(m)
		received()
		whole, buf := peer.Alloc(size, harness.Everything, 2), make([]byte, size)
		require.NoError(s, s.Conn.Get(s.Ctx, buf, whole))
		Seed(2).Check(s, buf)
		require.NoError(s, s.Conn.Put(s.Ctx, whole, Seed(3).Fill(buf)))
		peer.Holds(whole, buf)
	}
}

var moveWithoutCopies = harness.NewStep(func(s *Side) {
	s.Open(Config{})
	allowed := s.Spawn(harness.Process{Fresh: true})
	allowed.Open(Config{})
	memtest.DenyCall(s, unix.SYS_PROCESS_VM_READV)
	memtest.DenyCall(s, unix.SYS_PROCESS_VM_WRITEV)
	s.Connect(allowed)
	moveAllSizes(s, allowed)
	_, denied := s.Pair(Config{}) // it inherits the filter
	moveAllSizes(s, denied)
})

func crossProcessCopyMayBeDenied(t *Test) {
	moveWithoutCopies.On(t.Spawn(harness.Process{Fresh: true}), None{})
}

func pidNamespacesMayDiffer(t *Test) {
	peer := t.Spawn(harness.Process{Namespaces: unix.CLONE_NEWPID})
	peer.Open(shmOrSocket)
	t.Open(shmOrSocket)
	path := t.Connect(peer).Path()
	if path.Transport != "ofi/shm" { // not every libfabric can do without process ids
		require.True(t, path.Fallback)
		require.Contains(t, path.Rejected[0].Reason, "PID namespace")
	}
	moveAllSizes(t.Side, peer)
}
