package registry_test

import (
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/registry"
	"github.com/weft/weft/mr"
)

// A stoppedPeer is stopped in a copy for good. It notes the first byte of the region's file when that copy is failed.
type stoppedPeer struct {
	region *registry.Region
	file   int
	saw    []byte
	closed atomic.Bool
}

func (p *stoppedPeer) Recall(registry.ID) { p.region.ReturnAfter(p, p) }
func (*stoppedPeer) Evict()               {}
func (*stoppedPeer) Ended() bool          { return false }
func (p *stoppedPeer) Close()             { p.closed.Store(true) }

func (p *stoppedPeer) Fail() {
	if p.saw == nil {
		p.saw = make([]byte, 1)
		_, _ = unix.Pread(p.file, p.saw, 0) // a failure leaves the wrong byte
	}
}

// closeUnderStoppedPeers closes a table while two peers are stopped in its region, of which only the first byte was written.
func closeUnderStoppedPeers(t *testing.T, access mr.Access) (*registry.Region, []*stoppedPeer) {
	t.Parallel()
	table := registry.NewTable()
	table.ShareMemory()
	region, err := table.Reserve(64<<20, access)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, region.Close()) })
	if !region.ID().Mappable() {
		t.Skip("this host shares no memory")
	}
	file, err := unix.FcntlInt(uintptr(region.File()), unix.F_DUPFD_CLOEXEC, 0)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, unix.Close(file)) })
	region.Bytes()[0] = 1
	peers := []*stoppedPeer{{region: region, file: file}, {region: region, file: file}}
	for _, peer := range peers {
		require.NotNil(t, table.Borrow(region.ID(), peer))
	}
	require.NoError(t, table.Close())
	return region, peers
}

// One that went on while the memory was being taken from another would otherwise read zeros with success.
func TestEveryStragglerIsFailedBeforeTheMemoryMoves(t *testing.T) {
	region, peers := closeUnderStoppedPeers(t, mr.RemoteRead|mr.RemoteWrite)
	for _, peer := range peers {
		require.Equal(t, []byte{1}, peer.saw)
		require.True(t, peer.closed.Load())
	}
	require.EqualValues(t, 1, region.Bytes()[0])
}

func TestReadOnlyRegionLeavesStragglersWithoutACopy(t *testing.T) {
	region, peers := closeUnderStoppedPeers(t, mr.RemoteRead)
	var stat unix.Stat_t
	require.NoError(t, unix.Fstat(peers[0].file, &stat))
	require.Less(t, stat.Blocks*512, int64(region.Len()/2), "pages that were never touched have been committed")

	region.Bytes()[0]++
	seen := make([]byte, 1)
	_, err := unix.Pread(peers[0].file, seen, 0)
	require.NoError(t, err)
	require.Equal(t, []byte{1, 2}, append(seen, region.Bytes()[0]))
}
