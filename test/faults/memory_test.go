//go:build linux

package faults

import (
	"errors"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/mr"
	"github.com/weft/weft/test/internal/harness"
)

var memoryTests = harness.NewNetworkTests(truncatedFileIsRefused, fullDiskIsRefused, protectedPagesAreRefused, faultsInMidTransferCrashNothing)

// A card pins a region's pages, which then cannot fault.
func TestFaultingMemory(t *testing.T) { memoryTests.On(t, harness.HostTransportsAndRails()) }

// soundPart is the start of a faulting region, which still works.
const soundPart, faultingSize = 64 * kib, 4 * mib

// A faulting region refuses the operations that need a Broken right, past its sound part.
type faulting struct {
	Whole  mr.Remote
	Broken mr.Access
}

var meetFaults = harness.NewProc(func(s *Side, at faulting) {
	check := func(right mr.Access, remote mr.Remote, sound bool, err error) {
		if sound || !at.Broken.Allows(right) {
			require.NoError(s, err, "%v of %v", right, remote)
		} else {
			require.ErrorIs(s, err, mr.ErrAccess, "%v of %v", right, remote)
			require.ErrorIs(s, err, unix.EFAULT)
		}
	}
	for _, r := range []struct{ offset, size int }{
		{soundPart, 8}, {soundPart - 8, 16}, {0, 300 * kib}, {0, faultingSize}, {faultingSize - 8, 8}, {0, soundPart},
	} {
		remote, buf := at.Whole.Slice(r.offset, r.size), make([]byte, r.size)
		check(mr.RemoteWrite, remote, r.offset+r.size <= soundPart, s.Conn.Put(s.Ctx, remote, buf))
		check(mr.RemoteRead, remote, r.offset+r.size <= soundPart, s.Conn.Get(s.Ctx, buf, remote))
		_, err := s.Conn.FetchAdd(s.Ctx, remote, 0)
		check(mr.RemoteAtomic, remote, r.offset < soundPart, err)
		_, err = s.Conn.CompareSwap(s.Ctx, remote, 0, 0)
		check(mr.RemoteAtomic, remote, r.offset < soundPart, err)
	}
})

func expectRefusals(t *Test, peer *harness.Peer, region *mr.Region, broken mr.Access) {
	meetFaults.On(peer, faulting{region.Remote(), broken})
	t.Works(peer)
}

// mapOnDisk maps a sparse file on a new disk of that size.
func mapOnDisk(t *Test, diskSize string) (*os.File, []byte) {
	require.NoError(t, harness.MountShm(diskSize))
	return t.MapFile(harness.ShmFolder, faultingSize)
}

func truncatedFileIsRefused(t *Test) {
	_, peer := t.Pair(Config{})
	file, memory := mapOnDisk(t, "64m")
	region := t.Register(memory, harness.Everything)
	expectRefusals(t, peer, region, 0)
	require.NoError(t, file.Truncate(soundPart))
	expectRefusals(t, peer, region, harness.Everything)
	require.NoError(t, file.Truncate(faultingSize))
	expectRefusals(t, peer, region, 0)
}

func fullDiskIsRefused(t *Test) {
	_, peer := t.Pair(Config{})
	_, memory := mapOnDisk(t, "64k")
	clear(memory[:soundPart])
	expectRefusals(t, peer, t.Register(memory, harness.Everything), harness.Everything)
}

func protectedPagesAreRefused(t *Test) {
	_, peer := t.Pair(Config{})
	_, memory := mapOnDisk(t, "64m")
	region := t.Register(memory, harness.Everything)
	require.NoError(t, unix.Mprotect(memory[soundPart:], unix.PROT_READ))
	expectRefusals(t, peer, region, mr.RemoteWrite|mr.RemoteAtomic)
	require.NoError(t, unix.Mprotect(memory[soundPart:], unix.PROT_NONE))
	expectRefusals(t, peer, region, harness.Everything)
}

// pressOn uses a region that may fault at any moment, on one new connection after another.
var pressOn = harness.NewProc(func(s *Side, target harness.Target) {
	buf := make([]byte, target.Whole.Len())
	for round := range sized(1000, 100) {
		conn, part := s.Dial(target.Addr), buf[:len(buf)>>(round%8)]
		putErr := conn.Put(s.Ctx, target.Whole, part)
		_, addErr := conn.FetchAdd(s.Ctx, target.Whole.Slice(len(buf)-8, 8), 1)
		for _, err := range []error{putErr, addErr, conn.Get(s.Ctx, part, target.Whole), conn.Close()} {
			if err != nil && !errors.Is(err, mr.ErrAccess) {
				require.ErrorIs(s, err, endpoint.ErrPeerLost)
			}
		}
		if harness.ByName(s.Transport) && round >= sized(300, 10) { // their connections are dear
			return
		}
	}
})

func faultsInMidTransferCrashNothing(t *Test) {
	_, peer := t.Pair(Config{})
	file, memory := mapOnDisk(t, "64m")
	target := harness.Target{Addr: t.Listen(), Whole: t.Register(memory, harness.Everything).Remote()}
	var done atomic.Bool
	defer done.Store(true)
	tormented := harness.Go(func() (err error) {
		for i := 0; err == nil && !done.Load(); i++ {
			time.Sleep(time.Duration(i%10) * 200 * time.Microsecond)
			err = errors.Join(file.Truncate(soundPart), file.Truncate(faultingSize))
		}
		return err
	})
	pressOn.On(peer, target)
	done.Store(true)
	require.NoError(t, tormented())
	t.Connect(peer)
	t.Works(peer)
}
