package bulk

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCopiesAgreeWithTheBuiltIn(t *testing.T) {
	random, src := rand.New(rand.NewPCG(1, 1)), make([]byte, 16<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(src)
	part := func() (start, end int) {
		start = random.IntN(128)
		return start, start + random.IntN(len(src)-start)>>random.IntN(12)
	}
	for i := range 2000 {
		move := []func(dst, src []byte) int{Copy, Publish}[i%2]
		got := make([]byte, len(src))
		want := slices.Clone(got)
		to, toEnd := part()
		from, fromEnd := part()
		Prefetch(src[from:fromEnd])
		require.Equal(t, copy(want[to:toEnd], src[from:fromEnd]), move(got[to:toEnd], src[from:fromEnd]))
		require.Equal(t, want, got)
	}
	Prefetch(nil)
	require.Zero(t, Publish(nil, nil))
}
