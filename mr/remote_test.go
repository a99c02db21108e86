package mr_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/registry"
	"github.com/weft/weft/mr"
)

func FuzzRemote(f *testing.F) {
	region, err := registry.NewTable().Register(make([]byte, 100), mr.RemoteWrite)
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
