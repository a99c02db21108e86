package registry

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func regionOver(p []byte, random *rand.Rand) *Region {
	return &Region{id: ID(random.Uint64()), start: address(p), size: len(p)}
}

func findIn(root *node, p []byte) *Region {
	if root == nil {
		return nil
	}
	return root.search(p)
}

// depthOf also checks that the tree is balanced, on which the cost of a change depends.
func depthOf(t *testing.T, n node, least int) (depth int) {
	require.True(t, least <= len(n) && len(n) <= maxNode, "a node of %d", len(n))
	for i, e := range n {
		if e.below != nil {
			below := depthOf(t, *e.below, minNode)
			require.True(t, i == 0 || below == depth, "leaves at different depths")
			depth = below
		}
	}
	return depth + 1
}

func TestIndexAgreesWithAList(t *testing.T) {
	const most = 1500 // three levels
	// From regions that mostly share their starts to those that mostly lie apart.
	for seed, spread := range []int{3, 2000, 100_000} {
		t.Run(fmt.Sprint(spread), func(t *testing.T) {
			random, memory := rand.New(rand.NewPCG(uint64(seed), 1)), make([]byte, spread+1<<12)
			anyPart := func() []byte { return memory[random.IntN(spread):][:1+random.IntN(1<<random.IntN(12))] }
			var x index
			var model []*Region
			check := func(root *node, model []*Region) {
				p := anyPart()
				if found := findIn(root, p); found == nil {
					require.False(t, slices.ContainsFunc(model, func(r *Region) bool { return r.Contains(p) }))
				} else {
					require.True(t, found.Contains(p) && slices.Contains(model, found))
				}
			}
			for _, goal := range []int{most, 10, most / 10, 0} {
				earlier, earlierModel := x.root.Load(), slices.Clone(model)
				for len(model) != goal {
					if grow := len(model) < goal != (random.IntN(4) == 0); grow || len(model) == 0 {
						model = append(model, regionOver(anyPart(), random))
						x.add(model[len(model)-1])
					} else {
						i := random.IntN(len(model))
						x.remove(model[i])
						x.remove(model[i]) // what is absent is ignored
						model = slices.Delete(model, i, i+1)
					}
					check(x.root.Load(), model)
					check(earlier, earlierModel) // as a slow lookup sees it
				}
				if goal > 0 {
					require.Equal(t, map[int]int{most: 3, most / 10: 2, 10: 1}[goal], depthOf(t, *x.root.Load(), 1))
				}
			}
			require.Nil(t, x.root.Load())
		})
	}
}

func TestIndexFindsARegionWhileOthersChange(t *testing.T) {
	random, memory := rand.New(rand.NewPCG(1, 1)), make([]byte, 400)
	var x index
	steady := regionOver(memory[200:201], random)
	x.add(steady)
	var done atomic.Bool
	var reader sync.WaitGroup
	reader.Go(func() {
		for !done.Load() && assert.Same(t, steady, findIn(x.root.Load(), memory[200:201])) {
		}
	})
	for range 10 {
		var others []*Region
		for _, i := range random.Perm(len(memory) / 2) {
			others = append(others, regionOver(memory[2*i+1:][:1], random))
			x.add(others[len(others)-1])
		}
		for _, r := range others {
			x.remove(r)
		}
	}
	done.Store(true)
	reader.Wait()
}
