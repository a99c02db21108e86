package session

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/endpoint/internal/wire"
)

// A put's tail can land in the very poll that finds the lookout's message.
func TestLookoutAcknowledgesPuts(t *testing.T) {
	a, b := connect(t, shapes["tails"], time.Minute)
	p := noise(1, 16<<10)
	_, remote := b.expose(t, make([]byte, len(p)))

	b.mu.Lock()
	b.poller = &op{} // keeps the background goroutine out
	b.mu.Unlock()
	put := make(chan error, 1)
	go func() { put <- a.Transfer(t.Context(), wire.Put, &remote, p) }()
	a.eventually(t, func() bool { return a.puts.Len() == 1 })
	_, err := a.Send(t.Context(), wire.Untagged, 0, []byte{1})
	require.NoError(t, err)
	a.eventually(t, func() bool { return a.packed() == 0 })

	b.mu.Lock()
	_, err = b.takeIn(&b.idle, driver.Status{Events: driver.Events{Moved: true}}) // the put's frame, and not yet its tail
	b.poller, b.eager = nil, eagerGaps
	b.mu.Unlock()
	require.NoError(t, err)
	_, _, err = b.Recv(t.Context(), untagged, make([]byte, 1))
	require.NoError(t, err)

	b.mu.Lock()
	stranded := b.armed && b.packed() > 0
	b.mu.Unlock()
	start := time.Now()
	require.NoError(t, <-put)
	require.False(t, stranded, "the answer waited %v for a heartbeat", time.Since(start))
}
