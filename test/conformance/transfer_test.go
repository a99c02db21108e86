//go:build linux

package conformance

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/mr"
	"github.com/weft/weft/test/internal/harness"
)

var transferTests = []func(*Test){
	everySizeMoves, handlesGrantTheirRangeAndRights, forgedHandlesStopAtTheRegion, closedRegionsStayClosed,
	handlesNameTheirOwner, closedRegionIsLeftAlone, endpointCloseKeepsMemory,
}

func TestTransfers(t *testing.T)     { harness.OnHost(t, transferTests...) }
func TestRDMATransfers(t *testing.T) { harness.OnCards(t, transferTests...) }

// everySizeMoves checks each Put through the target's own processor, and the bytes around both ends.
func everySizeMoves(t *Test) {
	const guard = 67
	conn, peer := t.Pair(Config{})
	for i, size := range sizes() {
		room, expose, local := guard+size+guard, peer.Alloc, []byte(nil)
		switch i % 3 { // each threshold meets each kind of memory
		case 0:
			local = t.Alloc(room, mr.Local).Bytes()
		case 1:
			local, expose = t.Register(make([]byte, room), mr.Local).Bytes(), peer.Register
		default:
			local = make([]byte, room)
		}
		whole, model := expose(room, mr.RemoteRead|mr.RemoteWrite, 1), Seed(1).Bytes(room)
		require.NoError(t, conn.Put(t.Ctx, whole.Slice(guard, size+1), Seed(2).Fill(local[1:1+size])), size)
		Seed(2).Fill(model[guard:][:size])
		peer.Holds(whole, model)

		require.NoError(t, conn.Get(t.Ctx, Seed(1).Fill(local)[guard:][:size], whole.Slice(guard, size+1)), size)
		harness.Equal(t, model, local)
		peer.CloseRegion(whole)
	}
}

// attempts returns the outcome of each kind of operation on handle, by the right that it needs.
// Those that succeed change nothing, if the handle's memory holds contents.
func attempts(s *Side, handle mr.Remote, contents []byte) map[mr.Access][]error {
	put, get := s.Conn.NewBatch(), s.Conn.NewBatch()
	put.Put(handle, contents)
	get.Get(make([]byte, len(contents)), handle)
	_, added := s.Conn.FetchAdd(s.Ctx, handle, 0)
	_, swapped := s.Conn.CompareSwap(s.Ctx, handle, 1, 1)
	return map[mr.Access][]error{
		mr.RemoteWrite:  {s.Conn.Put(s.Ctx, handle, contents), put.Do(s.Ctx)},
		mr.RemoteRead:   {s.Conn.Get(s.Ctx, make([]byte, len(contents)), handle), get.Do(s.Ctx)},
		mr.RemoteAtomic: {added, swapped},
	}
}

func expectRights(s *Side, handle mr.Remote, size int, rights mr.Access) {
	s.Helper()
	contents := Seed(9)
	if rights.Allows(mr.RemoteWrite) {
		contents = 1
	}
	for right, outcomes := range attempts(s, handle, contents.Bytes(size)) {
		for _, err := range outcomes {
			if rights.Allows(right) {
				require.NoError(s, err, "%v of %d bytes with %v", right, size, handle)
			} else {
				require.ErrorIs(s, err, mr.ErrAccess, "%v of %d bytes with %v", right, size, handle)
			}
		}
	}
}

func handlesGrantTheirRangeAndRights(t *Test) {
	const size = 128 * kib
	conn, peer := t.Pair(Config{})
	for subset := range mr.Access(8) {
		rights := subset * mr.RemoteRead
		whole := peer.Alloc(size, rights, 1)
		expectRights(t.Side, whole, 8, rights)
		expectRights(t.Side, whole, size, rights)
		peer.Holds(whole, Seed(1).Bytes(size))
	}

	whole := peer.Alloc(size, harness.Everything, 1)
	for _, handle := range []mr.Remote{
		{}, whole.Slice(0, 7), whole.Slice(size-7, 8), whole.Slice(size, 0), whole.Slice(-1, 8), whole.Slice(8, -1),
		whole.Slice(math.MaxInt, math.MaxInt), whole.Slice(0, 16).Slice(16, 8),
	} {
		expectRights(t.Side, handle, 8, mr.Local)
	}
	require.ErrorIs(t, conn.Put(t.Ctx, whole, make([]byte, size+1)), mr.ErrAccess)
	require.ErrorIs(t, conn.Get(t.Ctx, make([]byte, size+1), whole), mr.ErrAccess)
	peer.Holds(whole, Seed(1).Bytes(size))
	t.Works(peer)
}

// forge returns a well-formed handle to the same region with other rights and another range.
func forge(t *Test, handle mr.Remote, rights mr.Access, offset, length int) (forged mr.Remote) {
	raw, err := handle.MarshalBinary()
	require.NoError(t, err)
	raw[1] = byte(rights)
	raw = binary.LittleEndian.AppendUint64(raw[:18], uint64(offset))
	raw = binary.LittleEndian.AppendUint64(raw, uint64(length))
	require.NoError(t, forged.UnmarshalBinary(binary.LittleEndian.AppendUint32(raw, crc32.ChecksumIEEE(raw))))
	return forged
}

var exposeMiddle = harness.NewFunc(func(s *Side, size int) [2]mr.Remote {
	buf := Seed(1).Bytes(3 * size)
	return [2]mr.Remote{s.Register(buf, mr.Local).Remote(), s.Register(buf[size:2*size], mr.RemoteWrite|mr.RemoteAtomic).Remote()}
})

// forgedHandlesStopAtTheRegion gets past the initiator's own checks, so that the target's count.
func forgedHandlesStopAtTheRegion(t *Test) {
	const size = 128 * kib
	_, peer := t.Pair(Config{})
	handles := exposeMiddle.On(peer, size)
	outer, middle := handles[0], handles[1]
	for _, length := range []int{8, size} {
		expectRights(t.Side, forge(t, outer, harness.Everything, 0, length), length, mr.Local)
		expectRights(t.Side, forge(t, middle, harness.Everything, size, length), length, mr.Local)
		expectRights(t.Side, forge(t, middle, harness.Everything, math.MaxInt-length, length), length, mr.Local)
		straddling := Seed(1).Bytes(2*size + 1)[2*size-length+1:] // changes only the byte past the region
		straddling[length-1]++
		require.ErrorIs(t, t.Conn.Put(t.Ctx, forge(t, middle, harness.Everything, size-length+1, length), straddling), mr.ErrAccess)
		require.ErrorIs(t, t.Conn.Get(t.Ctx, make([]byte, length), forge(t, middle, harness.Everything, 0, length)), mr.ErrAccess)
	}
	peer.Holds(outer, Seed(1).Bytes(3*size))
	t.Works(peer)
}

// closedRegionsStayClosed makes enough regions for a device to use its keys again.
func closedRegionsStayClosed(t *Test) {
	const size = 64 * kib
	conn, peer := t.Pair(Config{})
	local := t.Alloc(size, mr.Local).Bytes()
	first := peer.Register(size, harness.Everything, 1)
	expectRights(t.Side, first, size, harness.Everything)
	peer.CloseRegion(first)
	expectRights(t.Side, first, size, mr.Local)
	for range harness.Scale(50, 20) {
		later := peer.Alloc(size, harness.Everything, 2)
		require.NoError(t, conn.Put(t.Ctx, later, Seed(3).Fill(local)))
		require.ErrorIs(t, conn.Put(t.Ctx, first, Seed(4).Fill(local)), mr.ErrAccess)
		peer.Holds(later, Seed(3).Fill(local))
		peer.CloseRegion(later)
		require.ErrorIs(t, conn.Get(t.Ctx, local, later), mr.ErrAccess)
	}
	peer.Holds(first, Seed(1).Bytes(size))
}

func handlesNameTheirOwner(t *Test) {
	_, first := t.Pair(Config{})
	theirs, mine := first.Alloc(kib, harness.Everything, 1), t.Alloc(kib, harness.Everything)
	_, second := t.Pair(Config{})
	other := second.Alloc(kib, harness.Everything, 1)
	expectRights(t.Side, theirs, kib, mr.Local)
	expectRights(t.Side, mine.Remote(), kib, mr.Local)
	first.Holds(theirs, Seed(1).Bytes(kib))
	second.Holds(other, Seed(1).Bytes(kib))
}

// hammer puts and gets until the handle stops working. What a Get returns must be what was put.
var hammer = harness.NewProc(func(s *Side, handle mr.Remote) {
	s.Together(4, func(s *Side, i int) {
		buf := Seed(1).Bytes(min(oneOfEach[i+1], handle.Len()))
		err := s.Conn.Send(s.Ctx, nil)
		for err == nil {
			if err = s.Conn.Put(s.Ctx, handle, buf); err == nil {
				if err = s.Conn.Get(s.Ctx, buf, handle); err == nil {
					Seed(1).Check(s, buf)
				}
			}
		}
		if !errors.Is(err, endpoint.ErrPeerLost) { // a starved peer counts as stalled
			require.ErrorIs(s, err, mr.ErrAccess)
		}
	})
})

func closedRegionIsLeftAlone(t *Test) {
	_, peer := t.Pair(Config{})
	for round := range harness.Scale(8, 3) {
		buf := Seed(1).Bytes(2 * mib)
		region := t.Register(buf, harness.Everything)
		refused := hammer.Start(peer, region.Remote())
		t.Expect(make([]Message, 4)...)
		time.Sleep(time.Duration(round) * time.Millisecond)
		require.NoError(t, t.Promptly(time.Second, region.Close))
		Seed(2).Fill(buf)
		refused()
		Seed(2).Check(t, buf)
		t.Connect(peer)
	}
}

func endpointCloseKeepsMemory(t *Test) {
	_, peer := t.Pair(Config{})
	region := t.Alloc(mib, harness.Everything)
	buf := Seed(1).Fill(region.Bytes())
	refused := hammer.Start(peer, region.Remote())
	t.Expect(make([]Message, 4)...)
	require.NoError(t, t.Endpoint.Close())
	Seed(1).Check(t, buf)
	Seed(2).Fill(buf)
	refused()
	Seed(2).Check(t, region.Bytes())
	require.NoError(t, region.Close())
	require.Nil(t, region.Bytes())
}
