//go:build linux

package faults

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/test/internal/harness"
)

func TestDiscovery(t *testing.T) {
	harness.On(t, harness.Only("socket"), everyRejectionHasAReason)
	harness.On(t, harness.Only("ofi/tcp"), conflictingFilterIsNamed)
}

func openError(s *Side, c Config) error {
	s.Helper()
	_, err := endpoint.Open(s.Expand(c))
	require.ErrorIs(s, err, endpoint.ErrNoPath)
	return err
}

func everyRejectionHasAReason(t *Test) {
	t.Variant.TLS = false // which would be the reason for all
	found, err := endpoint.Discover(endpoint.Config{RequireRDMA: true})
	require.NoError(t, err)
	noCard := true
	for _, transport := range found {
		noCard = noCard && transport.Err != nil
		require.Equal(t, transport.Err == nil, len(transport.Devices) > 0, transport.Name)
	}
	if noCard {
		err := openError(t.Side, Config{AllTransports: true, RequireRDMA: true})
		for _, transport := range found {
			require.ErrorContains(t, err, "\t"+transport.Name+": ")
		}
	}
	require.ErrorContains(t, openError(t.Side, Config{RequireRDMA: true}), "RequireRDMA is set, and it has no native put")
	if err := openError(t.Side, Config{Transports: []string{"ofi/tpc"}}); harness.Cgo {
		require.ErrorContains(t, err, "is not among this libfabric's providers")
	}
}

var openFiltered = harness.NewStep(func(s *Side) { require.ErrorContains(s, openError(s, Config{}), "FI_PROVIDER") })

func conflictingFilterIsNamed(t *Test) {
	peer := t.Spawn(harness.Process{Env: []string{"FI_PROVIDER=udp"}})
	openFiltered.On(peer, None{})
	config := Config{Transports: []string{"ofi/tcp", "socket"}}
	peer.Open(config)
	t.Open(config)
	path := peer.Dial(t.Listen())
	require.Equal(t, "socket", path.Transport)
	require.Contains(t, path.Rejected[0].Reason, "FI_PROVIDER")
	require.True(t, t.Accept().Path().Fallback)
}
