package session

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/endpoint/internal/wire"
	"github.com/weft/weft/mr"
)

// eventually waits until a condition on the session's state holds.
func (s *Session) eventually(t *testing.T, holds func() bool) {
	t.Helper()
	require.Eventually(t, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return holds()
	}, 20*time.Second, time.Millisecond)
}

// A link that has given room since it last refused does not ring for it. So a push that finds
// room only at its end must not let the session sleep.
func TestRoomFoundByAFlushIsProgress(t *testing.T) {
	a, b := connect(t, shapes["large frames"], time.Minute)
	b.pipe.freeze(true)
	batch := a.NewBatch()
	for range 16 {
		batch.add(wire.Untagged, mr.Remote{}, make([]byte, copySize))
	}
	require.NoError(t, batch.Start(true))
	a.mu.Lock()
	for a.push() {
	}
	a.pipe.locked(func() { b.pipe.inbound = nil })
	moved, waiting := a.push(), !a.sendQueue.empty()
	a.mu.Unlock()
	require.True(t, waiting)
	require.True(t, moved)
}

func TestLongestPeerTimeoutNeverPasses(t *testing.T) {
	a, _ := connect(t, shapes["tails"], math.MaxInt64)
	a.tick()
	_, err := a.Send(t.Context(), wire.Untagged, 0, nil)
	require.NoError(t, err)
}
