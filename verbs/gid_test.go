package verbs

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/cgo/ibv"
	"github.com/weft/weft/internal/sysinfo"
)

func entry(index int, addr string, kind GIDType) GIDEntry {
	return GIDEntry{Index: index, GID: netip.MustParseAddr(addr).As16(), Type: kind}
}

func TestChooseGID(t *testing.T) {
	mixed := []GIDEntry{
		entry(0, "fe80::1", RoCEv1), entry(1, "fe80::1", RoCEv2), entry(4, "169.254.0.1", RoCEv2),
		entry(6, "192.0.2.1", RoCEv1), entry(7, "192.0.2.1", RoCEv2), entry(11, "198.51.100.1", RoCEv2),
		entry(12, "2001:db8::1", RoCEv1), entry(13, "2001:db8::1", RoCEv2),
	}
	for name, test := range map[string]struct {
		table []GIDEntry
		addr  string
		want  int
	}{
		"the address itself, as v2":      {mixed, "192.0.2.1", 7},
		"a second address, after a gap":  {mixed, "198.51.100.1", 11},
		"an IPv4 address in IPv6 form":   {mixed, "::ffff:198.51.100.1", 11},
		"an IPv6 address":                {mixed, "2001:db8::1", 13},
		"link-local when asked for":      {mixed, "fe80::1%eth0", 1},
		"another address, by its family": {mixed, "2001:db8:9::9", 13},
		"no address":                     {mixed, "", 7},
		"IPv6 only":                      {[]GIDEntry{mixed[1], mixed[7]}, "203.0.113.1", 13},
		"nothing routable":               {mixed[:2], "203.0.113.1", 1},
		"v1 only":                        {[]GIDEntry{mixed[0], mixed[3]}, "192.0.2.1", 6},
		"InfiniBand":                     {[]GIDEntry{entry(2, "fec0::2", InfiniBand), entry(0, "fe80::2", InfiniBand)}, "192.0.2.1", 0},
	} {
		addr, _ := netip.ParseAddr(test.addr)
		got, ok := PortInfo{GIDs: test.table}.ChooseGID(addr)
		require.True(t, ok, name)
		require.Equal(t, test.want, got.Index, name)
	}
	_, ok := PortInfo{}.ChooseGID(netip.Addr{})
	require.False(t, ok)
}

func TestInfiniBandUsesLIDsWithinASubnet(t *testing.T) {
	path := Path{Source: entry(0, "fe80::1", InfiniBand)}
	near, far := Peer{LID: 9, GID: entry(0, "fe80::2", InfiniBand).GID}, Peer{LID: 9, GID: entry(0, "fec0::2", InfiniBand).GID}
	require.EqualValues(t, 9, pathTo(near, path, 1, ibv.PortAttr{}).LID)
	require.False(t, pathTo(near, path, 1, ibv.PortAttr{}).Global)
	require.False(t, pathTo(Peer{LID: 9}, path, 1, ibv.PortAttr{}).Global)
	require.True(t, pathTo(far, path, 1, ibv.PortAttr{}).Global)
	require.True(t, pathTo(near, path, 1, ibv.PortAttr{GRHRequired: true}).Global)
	require.True(t, pathTo(near, path, 1, ibv.PortAttr{Ethernet: true}).Global)
}

func TestTimeoutsRoundUp(t *testing.T) {
	for timeout, want := range map[time.Duration]uint8{0: 14, 1: 12, 4096 << 14: 14, 4096<<14 + 1: 15, time.Second: 18, 1000 * time.Hour: 31} {
		require.Equal(t, want, timeoutCode(timeout), timeout)
	}
}

func TestSysfsDescribesACard(t *testing.T) {
	card := t.TempDir()
	for path, text := range map[string]string{
		"device/numa_node": "1\n", "ports/2/rate": "2.5 Gb/sec (1X SDR)\n",
		"device/net/ib0/dev_port": "0\n", "device/net/ib1/dev_port": "1\n",
	} {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(card, path)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(card, path), []byte(text), 0o644))
	}
	require.Equal(t, 1, sysinfo.NUMANode(card))
	require.Equal(t, -1, sysinfo.NUMANode(t.TempDir()))
	require.EqualValues(t, 2_500_000_000, linkSpeed(card, 2))
	require.Zero(t, linkSpeed(card, 1))
	require.Equal(t, []string{"ib1"}, siblingInterfaces(card, 2, 2))
}

func TestAMissingDeviceIsExplained(t *testing.T) {
	_, err := Probe("no such card")
	if !errors.Is(err, errors.ErrUnsupported) {
		require.ErrorIs(t, err, syscall.ENODEV)
		require.ErrorContains(t, err, "this host has")
	}
}
