package ofi

import (
	"net/netip"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestDiscoverByInterface(t *testing.T) {
	q := Query{Provider: nativeTCP(t), Type: MSG, Caps: CapMsg | CapRMA, Order: OrderSAS, Interface: "lo", TxSize: 32, Threading: ThreadDomain}
	d, err := Discover(q)
	require.NoError(t, err)
	for _, info := range d.Found {
		source, ok := info.Source.AddrPort()
		require.True(t, ok && source.Addr().IsLoopback(), "%v", info)
		require.Equal(t, q.Provider, info.Provider)
		require.Equal(t, ThreadDomain, info.Threading)
		require.True(t, info.Type == MSG && info.Caps.Has(q.Caps) && info.Order.Has(q.Order) && info.TxSize >= 32, "%+v", info)
	}
}

func TestDiscoverByDestination(t *testing.T) {
	peer := IPAddress(netip.MustParseAddrPort("127.0.0.1:9"))
	require.Equal(t, peer, find(t, Query{Provider: nativeTCP(t), Type: MSG, Destination: peer}).Destination)
}

func TestEveryProviderIsFoundOrExplained(t *testing.T) {
	needLibrary(t)
	d, err := Discover(Query{Type: DGRAM, Interface: "lo"})
	require.NoError(t, err)
	require.Contains(t, d.Rejected, Rejection{"shm", "has no DGRAM endpoints"})
	providers := map[string]bool{}
	for _, info := range d.Found {
		providers[info.Provider] = true
	}
	require.True(t, providers["udp"])
}

func TestRejectionsNameTheReason(t *testing.T) {
	tcp := nativeTCP(t)
	for reason, q := range map[string]Query{
		"is not among this libfabric's providers": {Provider: "tpc"},
		"has no MSG endpoints":                    {Provider: "shm", Type: MSG},
		"lacks rma":                               {Provider: "udp", Type: DGRAM, Caps: CapMsg | CapRMA},
		"lacks atomic":                            {Provider: tcp, Type: MSG, Caps: CapAtomic},
		"does not keep the order":                 {Provider: "udp", Type: DGRAM, Order: OrderSAS},
		"cannot queue":                            {Provider: "shm", TxSize: 1 << 30},
		`is not on interface "nowhere0"`:          {Provider: tcp, Interface: "nowhere0"},
		"has no addresses of that kind":           {Provider: "shm", Source: loopback},
		"ask for it by its full name":             {Provider: tcp, Type: RDM, Caps: CapAtomic},
	} {
		d, err := Discover(q)
		require.ErrorIs(t, err, ErrNoProvider, reason)
		require.ErrorContains(t, err, reason)
		require.NotEmpty(t, d.Rejected)
	}
	for _, q := range []Query{{Type: 9}, {TxSize: -1}, {Completion: More}, {Source: make(Address, 999)}, {Provider: "shm\x00"}} {
		_, err := Discover(q)
		require.ErrorIs(t, err, syscall.EINVAL)
	}
}

func TestAddressText(t *testing.T) {
	for _, text := range []string{"127.0.0.1:80", "[::1]:0", "[fe80::1%3]:65535"} {
		require.Equal(t, text, IPAddress(netip.MustParseAddrPort(text)).String())
	}
	require.Equal(t, "fi_ns://a", NamedAddress("fi_ns://a").String())
	require.Nil(t, IPAddress(netip.AddrPort{}))
}

func FuzzAddress(f *testing.F) {
	f.Add([]byte(loopback))
	f.Add([]byte(IPAddress(netip.MustParseAddrPort("[fe80::1%3]:1"))))
	f.Add([]byte("fi_ns://\x1b[2J\x00"))
	f.Fuzz(func(t *testing.T, raw []byte) {
		require.Regexp(t, "^[ -~]*$", Address(raw).String())
		if addr, ok := Address(raw).AddrPort(); ok && !addr.Addr().Is4In6() {
			again, _ := IPAddress(addr).AddrPort()
			require.Equal(t, addr, again)
		}
	})
}
