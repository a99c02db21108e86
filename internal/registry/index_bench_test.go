package registry_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/registry"
	"github.com/weft/weft/mr"
)

const partSize = 64

// tableOfParts registers the even parts of the memory that it returns.
func tableOfParts(b *testing.B, regions int) (table *registry.Table, part func(i int) []byte) {
	table, memory := registry.NewTable(anyDevice{}), make([]byte, (2*regions+2)*partSize)
	b.Cleanup(func() { require.NoError(b, table.Close()) })
	part = func(i int) []byte { return memory[i*partSize:][:partSize] }
	for _, i := range rand.New(rand.NewPCG(1, 1)).Perm(regions) {
		_, err := table.Register(part(2*i), mr.Local)
		require.NoError(b, err)
	}
	return table, part
}

// BenchmarkFind looks up the same slice again and again: one in a region, and one just behind it.
func BenchmarkFind(b *testing.B) {
	for _, regions := range []int{0, 1, 10, 10_000} {
		for odd, name := range []string{"inside", "outside"} {
			b.Run(fmt.Sprintf("%s/%d", name, regions), func(b *testing.B) {
				table, part := tableOfParts(b, regions)
				for p := part(regions/2*2 + odd); b.Loop(); {
					table.Find(p)
				}
			})
		}
	}
}

// BenchmarkRegister times a Register and its Close among live regions, on a device that does nothing.
func BenchmarkRegister(b *testing.B) {
	for _, regions := range []int{10, 1000, 30_000} {
		b.Run(fmt.Sprint(regions), func(b *testing.B) {
			table, part := tableOfParts(b, regions)
			for r := rand.New(rand.NewPCG(2, 2)); b.Loop(); {
				region, err := table.Register(part(2*r.IntN(regions)+1), mr.Local)
				require.NoError(b, err)
				require.NoError(b, region.Close())
			}
		})
	}
}
