//go:build cgo

package endpoint

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/endpoint/internal/ofishm"
	"github.com/weft/weft/endpoint/internal/traffic"
)

// Below the session, any mix of frames and tails can be made, and a lost wake-up is not hidden by a heartbeat.
func TestHostLinksKeepTheSeam(t *testing.T) {
	for name, open := range map[string]func(driver.Options) (driver.Transport, error){"shm": ofishm.Open} {
		t.Run(name, func(t *testing.T) {
			device := func() driver.Device {
				transport, err := open(driver.Options{})
				require.NoError(t, err)
				t.Cleanup(func() { require.NoError(t, transport.Close()) })
				devices, err := transport.Devices(traffic.Loopback)
				require.NoError(t, err)
				return devices[0]
			}
			ends := traffic.Connect(t, device(), device())
			for seed := range uint64(4) {
				traffic.Run(t, ends, traffic.Load{Seed: seed, Frames: 1000})
			}
		})
	}
}
