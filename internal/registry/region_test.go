package registry_test

import (
	"math"
	"math/rand/v2"
	"net"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/registry"
	"github.com/weft/weft/mr"
)

func TestHandleGrantsExactlyItsRangeAndRights(t *testing.T) {
	table := registry.NewTable()
	region, err := table.Register(make([]byte, 100), mr.RemoteRead)
	require.NoError(t, err)
	whole := region.Remote()
	part := whole.Slice(10, 50).Slice(5, 20)
	_, offset, err := registry.Locate(&part, table.Owner(), 20, mr.RemoteRead)
	require.NoError(t, err)
	require.Equal(t, 15, offset)

	refused := func(r mr.Remote, owner registry.Owner, length int, want mr.Access) {
		t.Helper()
		_, _, err := registry.Locate(&r, owner, length, want)
		require.ErrorIs(t, err, mr.ErrAccess)
	}
	refused(part, table.Owner(), 21, mr.RemoteRead)
	refused(part, table.Owner(), 1, mr.RemoteWrite)
	refused(part, registry.NewTable().Owner(), 1, mr.RemoteRead)
	for _, bad := range [][2]int{{-1, 1}, {0, -1}, {0, 21}, {21, 0}, {1, math.MaxInt}, {math.MaxInt, math.MaxInt}} {
		refused(part.Slice(bad[0], bad[1]), table.Owner(), 0, mr.RemoteRead)
		require.Error(t, region.Span().Slice(15, 20).Slice(bad[0], bad[1]).Check())
	}
}

func TestAllocatedMemoryOutlivesTheTableAndItsHolders(t *testing.T) {
	table := registry.NewTable()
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
	require.False(t, registry.NewTable().Find(memory[5:9]).Hold(), "a stale slice is still recognised")
	require.NoError(t, region.Close())
}

func TestBadArgumentsAreErrors(t *testing.T) {
	table := registry.NewTable()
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
	table, memory, r := registry.NewTable(anyDevice{}), make([]byte, 1000), rand.New(rand.NewPCG(1, 2))
	defer func() { require.NoError(t, table.Close()) }()
	anyPart := func(most int) []byte { return memory[r.IntN(len(memory)-most):][:1+r.IntN(most)] }
	var open []*registry.Region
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
		var holders []*registry.Region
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
