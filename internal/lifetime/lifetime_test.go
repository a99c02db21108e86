package lifetime

import (
	"errors"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestZeroGateIsClosed(t *testing.T) {
	var g Gate
	require.False(t, g.Enter())
	require.NoError(t, g.Close())
}

func TestChildKeepsParentAlive(t *testing.T) {
	var destroyed []string
	open := func(g *Gate, kind string, parents ...*Gate) {
		g.Open(kind, func() error { destroyed = append(destroyed, kind); return nil }, parents...)
	}
	var parent, child Gate
	open(&parent, "parent")
	open(&child, "child", &parent)

	require.NoError(t, parent.Close())
	require.False(t, parent.Enter())
	require.Empty(t, destroyed)
	require.Equal(t, map[string]int{"parent": 1, "child": 1}, Live())

	require.NoError(t, child.Close())
	require.NoError(t, child.Close())
	require.Equal(t, []string{"child", "parent"}, destroyed)
	require.Empty(t, Live())
}

func TestFailedDestroyStaysCounted(t *testing.T) {
	busy := errors.New("busy")
	var g Gate
	g.Open("stuck", func() error { return busy })
	require.ErrorIs(t, g.Close(), busy)
	require.Equal(t, 1, Live()["stuck"])
	count("stuck", -1)
}

func TestCloseWaitsForCallers(t *testing.T) {
	for range 200 {
		var g Gate
		handle := new(int)
		g.Open("handle", func() error { handle = nil; return nil })
		var all sync.WaitGroup
		for range 4 {
			all.Go(func() {
				for g.Enter() {
					runtime.Gosched()
					_ = *handle
					g.Leave()
				}
			})
		}
		runtime.Gosched()
		all.Go(func() { _ = g.Close() })
		require.NoError(t, g.Close())
		require.Nil(t, handle)
		all.Wait()
	}
}
