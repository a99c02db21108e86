//go:build linux && cgo

package memory

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/internal/memtest"
	"github.com/weft/weft/memmon"
	"github.com/weft/weft/mr"
)

// dialTarget returns an endpoint, its connection to a second one, and a region of that.
func dialTarget(t *testing.T, config endpoint.Config, size int) (*endpoint.Endpoint, *endpoint.Conn, *mr.Region) {
	client, server := kept(endpoint.Open(config))(t), kept(endpoint.Open(config))(t)
	listener := kept(server.Listen(deviceAddress(t).String()))(t)
	accepted := make(chan error, 1)
	ctx := patiently(t)
	go func() {
		_, err := listener.Accept(ctx) // closed with its endpoint
		accepted <- err
	}()
	conn := kept(client.Dial(ctx, listener.Addr().String()))(t)
	require.NoError(t, <-accepted)
	return client, conn, kept(server.Alloc(size, mr.RemoteRead|mr.RemoteWrite))(t)
}

func TestRDMAPutAndGetMoveFreshBytes(t *testing.T) {
	deviceAddress(t)
	eachEnvironment(t, func(t *testing.T, mode memmon.Mode) {
		for name, transport := range map[string]string{"verbs": "verbs", "ofi": "ofi/verbs"} {
			t.Run(name, func(t *testing.T) { testPutAndGet(t, transport, mode) })
		}
	})
}

func testPutAndGet(t *testing.T, transport string, mode memmon.Mode) {
	const size = 512 * kib // worth registering
	ctx := patiently(t)
	config := endpoint.Config{Transports: []string{transport}, PeerTimeout: patience}
	client, conn, target := dialTarget(t, config, size)
	put := func(buf, _ []byte) []byte {
		require.NoError(t, conn.Put(ctx, target.Remote(), buf))
		return middle(target.Bytes())
	}
	for _, replacement := range memtest.Replacements {
		require.Zero(t, staleRounds(t, put, replacement, size, scaled(2)), replacement.Name)
	}

	buf := memtest.Map(t, size)
	for round := range 3 {
		fill(target.Bytes(), round)
		require.NoError(t, conn.Get(ctx, buf, target.Remote()))
		require.True(t, bytes.Equal(target.Bytes(), buf), "round %d", round)
		require.NoError(t, memtest.Replacements[0].Apply(buf, nil))
	}
	before := client.Stats().Cache
	require.Equal(t, mode == memmon.Userfaultfd, before.Invalidations > 0, "%+v", before)

	heap := make([]byte, size)
	for round := range 2 {
		fill(heap, round)
		require.True(t, bytes.Equal(middle(heap), put(heap, nil)))
	}
	require.Greater(t, client.Stats().Cache.Hits, before.Hits, "a plain slice was not reused")
}
