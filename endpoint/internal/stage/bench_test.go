//go:build linux && cgo

package stage

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

// BenchmarkPipeline measures the copies alone, with no link behind them.
func BenchmarkPipeline(b *testing.B) {
	const total = 32 << 20
	sleeper, x := newSleeper(b), newTensor(b, 0, 2*total)
	g, s := NewGather(sleeper.Waker), NewScatter(sleeper.Waker)
	defer g.Close()
	defer s.Close()
	for _, c := range []struct{ size, stride int }{{4 << 10, 8 << 10}, {16 << 10, 32 << 10}, {64 << 10, 128 << 10}, {256 << 10, 256 << 10}} {
		for name, move := range map[string]func(){
			"gather":  func() { gatherPages(g, sleeper, x, total/c.size, c.size, c.stride) },
			"scatter": func() { scatterPages(s, sleeper, x, total/c.size, c.size, c.stride) },
		} {
			b.Run(fmt.Sprintf("%s/%dKiB", name, c.size>>10), func(b *testing.B) {
				b.SetBytes(total)
				for b.Loop() {
					move()
				}
			})
		}
	}
	require.NoError(b, g.Err())
	require.NoError(b, s.Err())
}

func BenchmarkWord(b *testing.B) {
	x := newTensor(b, 0, 8)
	for b.Loop() {
		require.NoError(b, Read(x.want, x.Buffer))
		require.NoError(b, Write(x.Buffer, x.want))
	}
}
