//go:build linux

package faults

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/internal/rdmatest"
	"github.com/weft/weft/test/internal/harness"
)

func TestHosts(t *testing.T) {
	harness.NeedNamespaces(t)
	harness.On(t, harness.Only("ofi/tcp", harness.Datagrams, "socket"), overIPv4, overIPv6, interfacesFollowTheRoute)
	harness.On(t, harness.Only("socket"), changedAddressesAreSeen, unansweredDialTimesOut)
}

// A host has its own network, and its own folder for shm.
var host = harness.Process{Namespaces: unix.CLONE_NEWNET | unix.CLONE_NEWNS}

// A cable joins two hosts. Each end has an address with its prefix length.
type cable struct{ Name, Near, Far string }

func ip(s *Side, commands ...string) {
	for _, command := range commands {
		rdmatest.Run(s, "ip %s", command)
	}
}

var runIP = harness.NewProc(func(s *Side, commands []string) { ip(s, commands...) })

func boot(s *Side) {
	require.NoError(s, harness.MountShm("2g"))
	ip(s, "link set lo up")
}

var booting = harness.NewStep(boot)

func plugIn(s *Side, name, prefix string) {
	ip(s, "link set "+name+" up", "address add "+prefix+" dev "+name+" nodad")
	s.Host = netip.MustParsePrefix(prefix).Addr().String()
}

var plugInFarEnd = harness.NewProc(func(s *Side, c cable) { plugIn(s, c.Name, c.Far) })

// neighbour starts another host at the end of c.
func neighbour(s *Side, c cable) *harness.Peer {
	peer := s.Spawn(host)
	booting.On(peer, None{})
	return wire(s, peer, c)
}

// wire joins a peer that has its own network to this side's.
func wire(s *Side, peer *harness.Peer, c cable) *harness.Peer {
	ip(s, fmt.Sprintf("link add %s type veth peer name %[1]s netns %d", c.Name, peer.Pid()))
	plugIn(s, c.Name, c.Near)
	plugInFarEnd.On(peer, c)
	s.Eventually("the link is up", func() bool { return strings.Contains(rdmatest.Run(s, "ip link show %s", c.Name), "state UP") })
	return peer
}

var crossAndCut = harness.NewProc(func(s *Side, c cable) {
	boot(s)
	peer := neighbour(s, c)
	config := harness.Impatient
	config.Transports = []string{"shm", s.Transport}
	config.PeerTimeout += time.Second // finding a neighbour on a new link can take that long
	s.Open(config)
	peer.Open(config)
	conn := s.Connect(peer)
	path := conn.Path()
	require.Equal(s, s.Transport, path.Transport)
	require.Equal(s, "shm", path.Rejected[0].Transport)
	require.Contains(s, path.Rejected[0].Reason, "share neither a network namespace nor /dev/shm")
	require.False(s, path.Fallback)
	require.Equal(s, []string{c.Name, c.Near, c.Far}, []string{path.Rails[0].Device.Name, path.Rails[0].Device.Addr, path.Rails[0].Peer.Addr})
	s.Works(peer)
	moveAllSizes(s, peer)

	whole, start := peer.Alloc(kib, harness.Everything, 1), time.Now()
	runIP.On(peer, []string{"address flush dev " + c.Name}) // the link stays up, and nothing answers
	require.NoError(s, s.Promptly(config.PeerTimeout, everyCallIsLost(s, conn, whole)))
	require.Greater(s, time.Since(start), config.PeerTimeout/2)
	drainUntilLost.On(peer, None{})
})

func overIPv4(t *Test) {
	crossAndCut.On(t.Spawn(host), cable{"eth1", "198.18.7.1/24", "198.18.7.2/24"})
}
func overIPv6(t *Test) { crossAndCut.On(t.Spawn(host), cable{"eth1", "fd00:7::1/64", "fd00:7::2/64"}) }

var chooseInterfaces = harness.NewStep(func(s *Side) {
	boot(s)
	for _, s.Host = range []string{"::1", "127.0.0.1"} {
		s.Open(Config{})
		require.Equal(s, "lo", s.Dial(s.Listen()).Path().Rails[0].Device.Name)
	}
	_, err := s.Endpoint.Dial(s.Ctx, "198.18.7.2:1")
	require.ErrorIs(s, err, unix.ENETUNREACH)

	ip(s, "link add docker0 up type veth peer name down0", "address add 172.17.0.1/16 dev docker0", "address add 198.19.7.1/24 dev down0")
	peer := neighbour(s, cable{"eth1", "198.18.7.1/24", "198.18.7.2/24"})
	peer.Open(Config{})
	for _, devices := range [][]string{nil, nil, {"eth1"}, {"198.18.0.0/16"}} {
		s.Open(Config{Devices: devices})
		rails := s.Connect(peer).Path().Rails
		require.Len(s, rails, 1, devices)
		require.Equal(s, []string{"eth1", "198.18.7.1/24"}, []string{rails[0].Device.Name, rails[0].Device.Addr}, devices)
		s.Works(peer)
	}

	_, err = endpoint.Open(s.Expand(Config{Devices: []string{"down0"}}))
	require.ErrorContains(s, err, "down0")
	s.Open(Config{Devices: []string{"docker0"}, PeerTimeout: harness.Impatient.PeerTimeout})
	addr := peer.Listen()
	require.Error(s, s.Promptly(harness.Impatient.PeerTimeout, func() error {
		_, err := s.Endpoint.Dial(s.Ctx, addr)
		return err
	}), "the peer has no route back to docker0")
})

func interfacesFollowTheRoute(t *Test) { chooseInterfaces.On(t.Spawn(host), None{}) }

var renumber = harness.NewStep(func(s *Side) {
	boot(s)
	ip(s, "link add eth1 up type veth peer name eth2", "link set eth2 up", "address add 198.18.7.1/24 dev eth1")
	for _, devices := range [][]string{nil, {"eth1"}} {
		e := s.Open(Config{Devices: devices})
		for _, prefix := range []string{"198.18.8.1/24", "198.18.8.1/25", "198.18.9.1/24"} {
			ip(s, "address flush dev eth1", "address add "+prefix+" dev eth1")
			listener, err := e.Listen(netip.MustParsePrefix(prefix).Addr().String() + ":0")
			require.NoError(s, err)
			device := s.Dial(listener.Addr().String()).Path().Rails[0].Device
			require.Equal(s, []string{"eth1", prefix}, []string{device.Name, device.Addr}, devices)
			require.NoError(s, errors.Join(s.Conn.Close(), listener.Close()))
		}
	}
})

func changedAddressesAreSeen(t *Test) { renumber.On(t.Spawn(host), None{}) }

var dialTheVoid = harness.NewStep(func(s *Side) {
	boot(s)
	ip(s, "link add eth1 up type veth peer name eth2", "link set eth2 up", "address add 198.18.7.1/24 dev eth1",
		"neighbour add 198.18.7.2 lladdr 02:00:00:00:00:01 dev eth1")
	e := s.Open(harness.Impatient)
	dial := func() error {
		_, err := e.Dial(s.Ctx, "198.18.7.2:1")
		return err
	}
	require.ErrorIs(s, s.Promptly(harness.Impatient.PeerTimeout, dial), os.ErrDeadlineExceeded)

	e = s.Open(Config{})
	dialled := harness.Go(dial)
	s.Eventually("it is dialling", func() bool { return strings.Contains(rdmatest.Run(s, "cat /proc/net/tcp"), "020712C6:0001") })
	require.NoError(s, s.Promptly(0, e.Close))
	require.ErrorIs(s, dialled(), net.ErrClosed)
})

func unansweredDialTimesOut(t *Test) { dialTheVoid.On(t.Spawn(host), None{}) }
