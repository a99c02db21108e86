// Package ofitcp is the driver for libfabric's TCP provider.
//
// Each link is a connected endpoint, so closing it gives every buffer back. No memory is
// registered for remote access: the provider's own ports lead nowhere.
package ofitcp

import (
	"errors"
	"net/netip"
	"runtime"
	"slices"
	"sync"

	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/endpoint/internal/tcpcommon"
	"github.com/weft/weft/ofi"
)

type transport struct {
	query      ofi.Query
	interfaces *tcpcommon.Interfaces

	mu   sync.Mutex
	hubs map[netip.Addr][]*hub
}

// Open returns the transport, or the reason why it cannot work here.
func Open(options driver.Options) (driver.Transport, error) {
	version, err := ofi.LibraryVersion()
	if err != nil {
		return nil, err
	}
	t := &transport{hubs: map[netip.Addr][]*hub{}}
	t.query = ofi.Query{Provider: "tcp", Type: ofi.MSG, Threading: ofi.ThreadDomain, MRMode: ofi.MRNone}
	if !version.AtLeast(1, 18) { // its successor had another name for one release
		t.query.Provider = "net"
	}
	if _, err := ofi.Discover(t.query); err != nil {
		return nil, err
	}
	t.interfaces, err = tcpcommon.NewInterfaces(options, "ofi/tcp", "libfabric "+version.String()+", provider "+t.query.Provider)
	return t, err
}

func (t *transport) Devices(route driver.Route) (devices []driver.Device, err error) {
	infos, err := t.interfaces.On(route)
	for _, info := range infos {
		devices = append(devices, device{t, info})
	}
	return devices, err
}

func (t *transport) Close() (err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, hubs := range t.hubs {
		for _, h := range hubs {
			err = errors.Join(err, h.resources.Close())
		}
	}
	clear(t.hubs)
	return err
}

// maxSharing is the number of hubs on one address from which links share them.
const maxSharing = 8

// join returns the hub on local that has fewest links, and counts one more.
func (t *transport) join(local netip.Addr) (*hub, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	hubs := t.hubs[local]
	if len(hubs) > 0 {
		h := slices.MinFunc(hubs, func(a, b *hub) int { return a.members - b.members })
		if h.members == 0 || h.members < maxMembers && len(hubs) >= min(runtime.GOMAXPROCS(0), maxSharing) {
			h.members++
			return h, nil
		}
	}
	query := t.query
	query.Source = ofi.IPAddress(netip.AddrPortFrom(local, 0))
	h, err := openHub(query)
	if err != nil {
		return nil, err
	}
	t.hubs[local], h.members = append(hubs, h), 1
	return h, nil
}

func (t *transport) part(h *hub) {
	t.mu.Lock()
	defer t.mu.Unlock()
	h.members--
}

type device struct {
	transport *transport
	info      driver.Info
}

func (d device) Info() driver.Info { return d.info }
