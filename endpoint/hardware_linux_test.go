package endpoint

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyTransportsWithADeviceAreProbed(t *testing.T) {
	classes := t.TempDir()
	plugIn := func(device, driver string) {
		folder := filepath.Join(classes, device, "device")
		require.NoError(t, os.MkdirAll(folder, 0o700))
		if driver != "" {
			require.NoError(t, os.Symlink("../../../bus/pci/drivers/"+driver, filepath.Join(folder, "driver")))
		}
	}
	expectProbed := func(want ...string) {
		for transport := range hardwareOf {
			if err := checkHardware(classes, transport); slices.Contains(want, transport) {
				require.NoError(t, err, transport)
			} else {
				require.ErrorIs(t, err, errors.ErrUnsupported, transport)
				require.ErrorContains(t, err, "not probed: "+classes)
			}
		}
		require.NoError(t, checkHardware(classes, "socket"))
	}
	expectProbed()
	require.NoError(t, os.Mkdir(filepath.Join(classes, "infiniband"), 0o700)) // the module alone
	expectProbed()
	plugIn("infiniband/rxe0", "")
	plugIn("infiniband/mlx5_0", "mlx5_core")
	expectProbed("verbs", "ofi/verbs")
	plugIn("infiniband/rdmap16s27", "efa")
	expectProbed("verbs", "ofi/verbs", "ofi/efa")
	plugIn("cxi/cxi0", "cxi_ss1")
	expectProbed("verbs", "ofi/verbs", "ofi/efa", "ofi/cxi")
}
