package mr_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/mr"
)

func TestHandleGrantsExactlyItsRangeAndRights(t *testing.T) {
	table := mr.NewTable()
	region, err := table.Register(make([]byte, 100), mr.RemoteRead)
	require.NoError(t, err)
	whole := region.Remote()
	part := whole.Slice(10, 50).Slice(5, 20)
	_, offset, err := part.Locate(table.Owner(), 20, mr.RemoteRead)
	require.NoError(t, err)
	require.Equal(t, 15, offset)

	refused := func(r mr.Remote, owner mr.Owner, length int, want mr.Access) {
		t.Helper()
		_, _, err := r.Locate(owner, length, want)
		require.ErrorIs(t, err, mr.ErrAccess)
	}
	refused(part, table.Owner(), 21, mr.RemoteRead)
	refused(part, table.Owner(), 1, mr.RemoteWrite)
	refused(part, mr.NewTable().Owner(), 1, mr.RemoteRead)
	for _, bad := range [][2]int{{-1, 1}, {0, -1}, {0, 21}, {21, 0}, {1, math.MaxInt}, {math.MaxInt, math.MaxInt}} {
		refused(part.Slice(bad[0], bad[1]), table.Owner(), 0, mr.RemoteRead)
		require.Error(t, region.Span().Slice(15, 20).Slice(bad[0], bad[1]).Check())
	}
}

func FuzzRemote(f *testing.F) {
	region, err := mr.NewTable().Register(make([]byte, 100), mr.RemoteWrite)
	require.NoError(f, err)
	good, err := region.Remote().Slice(1, 2).MarshalBinary()
	require.NoError(f, err)
	f.Add(good)
	for i := range good {
		var r mr.Remote
		damaged := append([]byte(nil), good...)
		damaged[i] ^= 4
		require.Error(f, r.UnmarshalBinary(damaged))
		require.Error(f, r.UnmarshalBinary(good[:i]))
	}
	require.ErrorContains(f, new(mr.Remote).UnmarshalBinary([]byte{2}), "version 2")

	f.Fuzz(func(t *testing.T, data []byte) {
		r := region.Remote()
		if r.UnmarshalBinary(data) != nil {
			require.Zero(t, r)
			return
		}
		again, err := r.MarshalBinary()
		require.NoError(t, err)
		require.Equal(t, data, again)
		require.GreaterOrEqual(t, r.Len(), 0)
	})
}

func TestAllocatedMemoryOutlivesTheTableAndItsHolders(t *testing.T) {
	table := mr.NewTable()
	region, err := table.Alloc(1<<20, mr.RemoteWrite)
	require.NoError(t, err)
	memory := region.Bytes()
	require.NoError(t, table.Close())
	memory[0] = 1
	_, err = table.Alloc(1, mr.Local)
	require.ErrorIs(t, err, net.ErrClosed)

	require.True(t, region.Hold())
	require.NoError(t, region.Close())
	require.EqualValues(t, 1, memory[0])
	region.Release()
	require.Nil(t, region.Bytes())
	require.False(t, mr.NewTable().Find(memory[5:9]).Hold(), "a stale slice is still recognised")
	require.NoError(t, region.Close())
}

func TestBadArgumentsAreErrors(t *testing.T) {
	table := mr.NewTable()
	for _, size := range []int{0, -1, math.MaxInt} {
		_, err := table.Alloc(size, mr.Local)
		require.Error(t, err)
	}
	_, err := table.Register(nil, mr.Local)
	require.Error(t, err)
	_, err = table.Alloc(1, 0x80)
	require.ErrorContains(t, err, "access rights")
}

type anyDevice struct{}

func (d anyDevice) RegisterMemory(mr.Memory, mr.Access) (mr.Registration, error) { return d, nil }
func (anyDevice) Keys() mr.Keys                                                  { return mr.Keys{} }
func (anyDevice) Close() error                                                   { return nil }

func TestFindAgreesWithASearchOfOverlappingRegions(t *testing.T) {
	table, memory, r := mr.NewTable(anyDevice{}), make([]byte, 1000), rand.New(rand.NewPCG(1, 2))
	defer func() { require.NoError(t, table.Close()) }()
	anyPart := func(most int) []byte { return memory[r.IntN(len(memory)-most):][:1+r.IntN(most)] }
	var open []*mr.Region
	for range 2000 {
		if i := r.IntN(20); i < len(open) {
			require.NoError(t, open[i].Close())
			open = append(open[:i], open[i+1:]...)
		} else {
			region, err := table.Register(anyPart(200), mr.Local)
			require.NoError(t, err)
			open = append(open, region)
		}
		p := anyPart(50)
		var holders []*mr.Region
		for _, region := range open {
			if region.Contains(p) {
				holders = append(holders, region)
			}
		}
		if found := table.Find(p); len(holders) == 0 {
			require.Nil(t, found)
		} else {
			require.True(t, slices.Contains(holders, found))
		}
	}
}

func ExampleRemote_Slice() {
	region, _ := mr.NewTable().Alloc(1<<20, mr.RemoteRead) // programs call Endpoint.Alloc
	defer func() { _ = region.Close() }()

	message, _ := region.Remote().Slice(4096, 512).MarshalBinary() // for any RPC
	var handle mr.Remote
	_ = handle.UnmarshalBinary(message)
	fmt.Println(handle)
	// Output: remote(512 bytes at 4096, read)
}
