package endpoint

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/endpoint/internal/driver"
)

func TestBadFabricSettingsAreNamed(t *testing.T) {
	for want, config := range map[string]Config{
		"TrafficClass is 256":  {TrafficClass: new(256)},
		"TrafficClass is -1":   {TrafficClass: new(-1)},
		"ServiceLevel is 16":   {ServiceLevel: 16},
		"Partition is 0x8000":  {Partition: 0x8000},
		"Partition is 0x10000": {Partition: 0x10000},
		"QueuePairs is 17":     {QueuePairs: 17},
		"MaxMTU is 1500":       {MaxMTU: 1500},
		"an empty name":        {ExcludeCards: []string{""}},
	} {
		_, err := Open(config)
		require.ErrorContains(t, err, want)
		_, err = Discover(config)
		require.ErrorContains(t, err, want)
	}
}

func TestFabricSettingsReachTheDriver(t *testing.T) {
	config := Config{ExcludeCards: []string{"a"}, TrafficClass: new(0), ServiceLevel: 15, Partition: 0x8012, StrictOrdering: true, QueuePairs: 16, MaxMTU: 256}
	require.NoError(t, config.checkFabric())
	require.Equal(t, driver.Fabric{
		ExcludeCards: []string{"a"}, TrafficClass: new(uint8), ServiceLevel: 15, Partition: 0x12, StrictOrdering: true, QueuePairs: 16, MaxMTU: 256,
	}, config.fabric())
}
