package streams

import (
	"context"
	"io"
	"math"
	"math/rand/v2"
	"testing/iotest"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/mr"
	h "github.com/weft/weft/test/internal/harness"
)

func sectionReads(t *h.Test) {
	conn, peer := t.Pair(h.Config{})
	size := h.Scale(500, 40) // TestReader reads byte by byte
	handle, content := peer.Alloc(size+20, mr.RemoteRead, 5).Slice(10, size), h.Seed(5).Bytes(size + 10)[10:]
	section := conn.Section(t.Ctx, handle)
	require.NoError(t, iotest.TestReader(io.NewSectionReader(section, 0, section.Size()), content))

	buf := make([]byte, 10)
	for offset, want := range map[int64]int{int64(size) - 3: 3, int64(size): 0, math.MaxInt64: 0} {
		n, err := section.ReadAt(buf, offset)
		require.Equal(t, io.EOF, err)
		require.Equal(t, content[size-want:], buf[:n])
	}
	_, err := section.ReadAt(buf, -1)
	require.ErrorIs(t, err, mr.ErrAccess)
	_, err = section.WriteAt(buf, 0)
	require.ErrorIs(t, err, mr.ErrAccess)

	ended, cancel := context.WithCancel(t.Ctx)
	cancel()
	_, err = conn.Section(ended, handle).ReadAt(buf, 0)
	require.ErrorIs(t, err, context.Canceled)
}

// sectionWrites compares a section with a slice under random writes, some of which do not fit.
func sectionWrites(t *h.Test) {
	const size = 200_000
	conn, peer := t.Pair(h.Config{})
	handle, model := peer.Alloc(size, h.Everything, 6), h.Seed(6).Bytes(size)
	section, random := conn.Section(t.Ctx, handle), rand.New(rand.NewPCG(1, 2))
	offsets := []int64{math.MinInt64, -1, size + 1, math.MaxInt64}
	for range h.Scale(100, 20) {
		offsets = append(offsets, random.Int64N(size))
	}
	for i, offset := range offsets {
		data := h.Seed(i).Bytes(random.IntN(size / 2))
		n, err := section.WriteAt(data, offset)
		if offset < 0 || offset > int64(size-len(data)) {
			require.ErrorIs(t, err, mr.ErrAccess)
			require.Zero(t, n)
		} else {
			require.NoError(t, err)
			require.Equal(t, copy(model[offset:], data), n)
		}
	}
	peer.Holds(handle, model)
}
