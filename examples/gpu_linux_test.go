//go:build cgo

package examples

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/test/gpu/double"
)

// TestMain gives the examples a double of the CUDA driver where there is no GPU.
func TestMain(m *testing.M) { os.Exit(double.Main(m.Run)) }

func TestKVCacheOnGPU(t *testing.T) {
	output, err := build(t, "./kvcache").run(t, "kvcache -small -requests 10 -memory cuda")
	require.NoError(t, err, output)
	require.Regexp(t, `(?s)cuda memory over .*\nverified: [^0]`, output)
}
