//go:build linux

package faults

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/test/internal/harness"
)

func TestNearlyFullShm(t *testing.T) {
	harness.NeedNamespaces(t)
	harness.On(t, harness.Only("ofi/shm"), bothEndsWantTheLastRoom)
}

// crowdShm connects when there is room for one end of a link, and on libfabric 1.17 not for both.
var crowdShm = harness.NewStep(func(s *Side) {
	require.NoError(s, harness.MountShm("2g"))
	s.Open(shmOrSocket)
	peer := s.Spawn(harness.Process{})
	peer.Open(shmOrSocket)
	for size := 11; size <= 18; size++ {
		var fs unix.Statfs_t
		require.NoError(s, unix.Statfs(harness.ShmFolder, &fs))
		used := int(fs.Blocks-fs.Bfree) * int(fs.Bsize)
		require.NoError(s, unix.Mount("", harness.ShmFolder, "", unix.MS_REMOUNT, fmt.Sprint("size=", used+size*mib)))
		s.Connect(peer)
		s.Works(peer)
	}
})

func bothEndsWantTheLastRoom(t *Test) { contained(t, crowdShm, None{}) }
