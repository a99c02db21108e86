package endpoint

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/mr"
)

// Registered memory stays the caller's, so a slice of it works whatever becomes of the region.
func TestSlicesOutliveTheirRegistration(t *testing.T) {
	network := newNetwork(t)
	dialer, listener := openOn(t, Config{}, newCard(network, everything)), openOn(t, Config{}, newCard(network, everything))
	near, _ := join(t, dialer, listener)
	blob := noise(4096)
	target, err := listener.Alloc(len(blob), mr.RemoteWrite)
	require.NoError(t, err)
	defer func() { require.NoError(t, target.Close()) }()

	region, err := dialer.Register(blob, mr.Local)
	require.NoError(t, err)
	batch := near.NewBatch()
	batch.Put(target.Remote(), blob)
	require.NoError(t, region.Close())
	require.NoError(t, batch.Do(t.Context()))
	require.True(t, bytes.Equal(blob, target.Bytes()))

	done := make(chan struct{})
	go func() {
		defer close(done)
		for range 2000 {
			if region, err := dialer.Register(blob, mr.Local); assert.NoError(t, err) {
				assert.NoError(t, region.Close())
			}
		}
	}()
	for {
		select {
		case <-done:
			return
		default:
			assert.NoError(t, near.Put(t.Context(), target.Remote(), blob))
		}
	}
}
