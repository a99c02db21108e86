//go:build linux

package faults

import (
	"bytes"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/memtest"
	"github.com/weft/weft/test/internal/harness"
)

func TestContainers(t *testing.T) {
	harness.NeedNamespaces(t)
	harness.On(t, harness.Only("shm"), networkAloneWillDo, fullShmAloneWillDo, usersMayDiffer, readOnlyShmIsExplained,
		deniedMemfdIsExplained, killedProcessesLeaveNoFiles, sweepSparesTheLiving, crossProcessCopyMayBeDenied)
}

var shmOrSocket = Config{Transports: []string{"shm", "socket"}}

// besideShm starts a peer that shares the folder with a side on a host of its own, and no network.
func besideShm(s *Side, config Config) *harness.Peer {
	peer := wire(s, s.Spawn(harness.Process{Namespaces: unix.CLONE_NEWNET | unix.CLONE_NEWPID}), cable{"eth1", "198.18.7.1/24", "198.18.7.2/24"})
	peer.Open(config)
	return peer
}

// worksBothWays connects to the peer and has it connect back.
func worksBothWays(s *Side, peer *harness.Peer) {
	require.Equal(s, "shm", s.Connect(peer).Path().Transport)
	moveAllSizes(s, peer)
	require.Equal(s, "shm", peer.Dial(s.Listen()).Transport)
	s.Accept()
	s.Works(peer)
}

var hideShm = harness.NewStep(func(s *Side) {
	require.NoError(s, harness.MountShm("4k"))
	require.NoError(s, unix.Mount("", harness.ShmFolder, "", unix.MS_REMOUNT|unix.MS_RDONLY, ""))
})

func networkAloneWillDo(t *Test) {
	peer := t.Spawn(harness.Process{Namespaces: unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWIPC})
	hideShm.On(peer, None{})
	peer.Open(Config{})
	t.Open(Config{})
	worksBothWays(t.Side, peer)
}

var meetInFullShm = harness.NewStep(func(s *Side) {
	boot(s)
	require.NoError(s, harness.MountShm("4k"))
	hog := harness.ShmFolder + "/hog"
	require.ErrorIs(s, os.WriteFile(hog, make([]byte, mib), 0o600), unix.ENOSPC)
	s.Open(Config{})
	worksBothWays(s, besideShm(s, Config{}))
	require.Equal(s, []string{hog}, harness.ShmFiles())
	require.NoError(s, os.Remove(hog))
})

func fullShmAloneWillDo(t *Test) { meetInFullShm.On(t.Spawn(host), None{}) }

var becomeUser = harness.NewProc(func(s *Side, uid int) {
	unix.Umask(0o077)
	require.NoError(s, syscall.Setresuid(uid, uid, uid))
	require.NoError(s, unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0)) // the search for leaks reads /proc
	s.Open(Config{})
})

var meetOtherUsers = harness.NewStep(func(s *Side) {
	boot(s)
	near, far := s.Spawn(harness.Process{Fresh: true}), besideShm(s, Config{})
	becomeUser.On(near, 60001)
	becomeUser.On(far, 60002)
	require.Equal(s, "shm", near.Dial(far.Listen()).Transport)
	far.Accept()
	near.Send(Message{Size: 20 * kib, Seed: 1})
	far.Expect(Message{Size: 20 * kib, Seed: 1})

	s.Open(Config{})
	worksBothWays(s, far)
	s.Host = "127.0.0.1"
	worksBothWays(s, near)
	require.False(s, isMapped(s, near.Alloc(mib, harness.Everything, 1)))
})

func usersMayDiffer(t *Test) {
	if users, _ := os.ReadFile("/proc/self/uid_map"); !bytes.Contains(users, []byte("4294967295")) {
		t.T.Skip("only the host's root can become other users")
	}
	meetOtherUsers.On(t.Spawn(host), None{})
}

var meetInReadOnlyShm = harness.NewStep(func(s *Side) {
	boot(s)
	require.NoError(s, unix.Mount("", harness.ShmFolder, "", unix.MS_REMOUNT|unix.MS_RDONLY, ""))
	s.Open(shmOrSocket)
	peer := besideShm(s, shmOrSocket)
	path := s.Connect(peer).Path()
	require.Equal(s, "socket", path.Transport)
	require.Regexp(s, "another network namespace.* /dev/shm: read-only file system", path.Rejected[0].Reason)
	s.Works(peer)
})

func readOnlyShmIsExplained(t *Test) { meetInReadOnlyShm.On(t.Spawn(host), None{}) }

var openWithoutMemfd = harness.NewStep(func(s *Side) {
	memtest.DenyCall(s, unix.SYS_MEMFD_CREATE)
	conn, peer := s.Pair(shmOrSocket)
	require.Equal(s, "socket", conn.Path().Transport)
	require.Contains(s, conn.Path().Rejected[0].Reason, "memfd_create")
	s.Works(peer)
})

func deniedMemfdIsExplained(t *Test) {
	openWithoutMemfd.On(t.Spawn(harness.Process{Fresh: true}), None{})
}

var killWhileMeeting = harness.NewStep(func(s *Side) {
	boot(s)
	s.Open(Config{})
	victim := besideShm(s, Config{})
	var kill sync.Once
	_, err := s.Endpoint.Dial(s.Ctx, s.Relay(victim.Listen(), func() {
		if len(harness.ShmFiles()) > 0 {
			kill.Do(victim.Kill)
		}
	}))
	require.Error(s, err)
	kill.Do(func() { require.Fail(s, "the victim made no file") })
	require.Empty(s, harness.ShmFiles(), "the dialer removes it")

	// What is left if both are killed.
	orphan, err := net.ListenUnix("unix", &net.UnixAddr{Name: harness.ShmFolder + "/weft-0.socket"})
	require.NoError(s, err)
	orphan.SetUnlinkOnClose(false)
	require.NoError(s, orphan.Close())
	s.Open(Config{})
	require.Empty(s, harness.ShmFiles(), "the next endpoint removes it")
})

func killedProcessesLeaveNoFiles(t *Test) { killWhileMeeting.On(t.Spawn(host), None{}) }

// sweepWhileMeeting has endpoints opened, and so the folder swept, at each step of a handshake.
var sweepWhileMeeting = harness.NewStep(func(s *Side) {
	boot(s)
	s.Open(Config{})
	peer := besideShm(s, Config{})
	s.Dial(s.Relay(peer.Listen(), func() { assert.NoError(s, openAndClose(s)) }))
	peer.Accept()
	s.Works(peer)
})

func sweepSparesTheLiving(t *Test) { sweepWhileMeeting.On(t.Spawn(host), None{}) }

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
