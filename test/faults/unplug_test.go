//go:build linux

package faults

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/rdmatest"
	"github.com/weft/weft/test/internal/harness"
)

// TestRDMAUnplug keeps the device out of this process, since its removal waits for all that opened it.
func TestRDMAUnplug(t *testing.T) {
	rdmatest.NeedGuest(t)
	for _, transport := range harness.CardTransports() {
		t.Run(transport, func(t *testing.T) {
			s := harness.Begin(t, transport)
			var removed <-chan error
			t.Cleanup(func() { // after the peers have passed their leak checks and gone
				if removed != nil {
					require.NoError(t, s.Promptly(20*time.Second, func() error { return <-removed }))
				}
			})
			scratch := rdmatest.NewScratch(t, "198.18.9.1/24")
			config := harness.Impatient
			config.Devices = []string{scratch.Name}
			client, server := s.Spawn(harness.Process{Fresh: true}), s.Spawn(harness.Process{Fresh: true})
			client.Open(config)
			server.Open(config)
			require.True(t, client.Dial(server.Listen()).RDMA)
			server.Accept()

			lost := churn.Start(client, server.Alloc(256*kib, harness.Everything, 1))
			server.Expect(Message{})
			removed = scratch.Unplug()
			lost()
			drainUntilLost.On(server, None{})
		})
	}
}
