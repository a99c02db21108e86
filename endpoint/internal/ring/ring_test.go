package ring

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAgreesWithASlice(t *testing.T) {
	var ring Ring[int]
	var model []int
	r := rand.New(rand.NewPCG(1, 1))
	for i := range 5000 {
		if len(model) == 0 || r.IntN(100) < 55 {
			ring.Push(i)
			model = append(model, i)
			at := r.IntN(len(model))
			require.Equal(t, model[at], *ring.At(at))
		} else {
			require.Equal(t, model[0], ring.Pop())
			model = model[1:]
			ring.Shrink()
		}
		require.Equal(t, len(model), ring.Len())
	}
}
