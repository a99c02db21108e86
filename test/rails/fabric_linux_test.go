package rails

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/internal/rdmatest"
	"github.com/weft/weft/mr"
)

// A port is a Soft-RoCE device with a cable to a switch. Unlike a scratch device it sends real packets.
type port struct{ card, link, switchPort, bridge string }

var switches int

// newSwitch returns ports with the given Ethernet MTUs, on a bridge of their own.
func newSwitch(t *testing.T, mtus ...int) (ports []port) {
	rdmatest.NeedGuest(t)
	switches++
	scratchSubnets++
	bridge := fmt.Sprintf("sw%d_%d", os.Getpid(), switches)
	rdmatest.Run(t, "ip link add %s up type bridge", bridge)
	for i, mtu := range mtus {
		link := fmt.Sprintf("%s_%d", bridge, i)
		p := port{"rxe_scratch_" + link, link, link + "s", bridge}
		rdmatest.Run(t, "ip link add %s mtu %d up type veth peer name %s mtu %[2]d", p.link, mtu, p.switchPort)
		t.Cleanup(func() { rdmatest.Run(t, "ip link set %s down", p.link) })
		rdmatest.Run(t, "ip link set %s master %s up", p.switchPort, bridge)
		rdmatest.Run(t, "ip address add 198.19.%d.%d/24 dev %s", scratchSubnets, i+1, p.link)
		require.NoError(t, os.WriteFile("/proc/sys/net/ipv4/conf/"+p.link+"/accept_local", []byte("1"), 0)) // both ends are this host
		rdmatest.Run(t, "rdma link add %s type rxe netdev %s", p.card, p.link)
		ports = append(ports, p)
	}
	return ports
}

// A joined pair is two endpoints on verbs, with memory at the listener.
type joined struct {
	dialer, listener *endpoint.Conn
	region           *mr.Region
}

func join(t *testing.T, dialer, listener endpoint.Config) (j joined) {
	dialer.Transports, listener.Transports = []string{"verbs"}, []string{"verbs"}
	near, far := rdmatest.Own(endpoint.Open(dialer))(t), rdmatest.Own(endpoint.Open(listener))(t)
	l, ctx := rdmatest.Own(far.Listen("127.0.0.1:0"))(t), rdmatest.Patience(t)
	j.dialer = rdmatest.Own(near.Dial(ctx, l.Addr().String()))(t)
	j.listener = rdmatest.Own(l.Accept(ctx))(t)
	j.region = rdmatest.Own(far.Alloc(20_000, mr.RemoteRead|mr.RemoteWrite))(t)
	return j
}

// exchange has packets of the full size go each way.
func (j joined) exchange(t *testing.T) {
	ctx, sent, got := rdmatest.Patience(t), make([]byte, j.region.Len()), make([]byte, j.region.Len())
	_, _ = rand.NewChaCha8([32]byte{1}).Read(sent)
	require.NoError(t, j.dialer.Put(ctx, j.region.Remote(), sent))
	require.NoError(t, j.dialer.Get(ctx, got, j.region.Remote()))
	require.Equal(t, sent, got)
	clear(got)
	require.NoError(t, j.listener.Send(ctx, sent))
	_, err := j.dialer.Recv(ctx, got)
	require.NoError(t, err)
	require.Equal(t, sent, got)
}

// A capture sums up the RoCE v2 packets over IPv4 from one sender.
type capture struct {
	classes map[byte]bool
	mtu     int // the largest payload, rounded down past the headers
}

// tap returns a function that tells of the packets on link so far, by the last byte of their source.
func tap(t *testing.T, link string) func() map[byte]capture {
	const allProtocols, rocePort = unix.ETH_P_ALL << 8, 4791 // the first in network order
	device, err := net.InterfaceByName(link)
	require.NoError(t, err)
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, unix.Close(fd)) })
	require.NoError(t, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 16<<20))
	require.NoError(t, unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: allProtocols, Ifindex: device.Index}))
	return func() map[byte]capture {
		senders, packet := map[byte]capture{}, make([]byte, 1<<16)
		for {
			n, err := unix.Read(fd, packet)
			if errors.Is(err, unix.EAGAIN) {
				return senders
			}
			require.NoError(t, err)
			if n < 28 || packet[0] != 0x45 || packet[9] != unix.IPPROTO_UDP || binary.BigEndian.Uint16(packet[22:]) != rocePort {
				continue
			}
			c, ok := senders[packet[15]]
			if !ok {
				c.classes = map[byte]bool{}
			}
			c.classes[packet[1]], c.mtu = true, max(c.mtu, n&^127)
			senders[packet[15]] = c
		}
	}
}

func TestRDMASettingsShowInPackets(t *testing.T) {
	ports := newSwitch(t, 9000, 1500)
	for name, test := range map[string]struct {
		dialer, listener endpoint.Config
		classes          [2]byte
		mtu              int
	}{
		"defaults on unequal MTUs": {classes: [2]byte{106, 106}, mtu: 1024},
		"each side's own class, and one side's cap": {
			endpoint.Config{TrafficClass: new(162), MaxMTU: 512, ServiceLevel: 3, QueuePairs: 2},
			endpoint.Config{TrafficClass: new(0), StrictOrdering: true, QueuePairs: 2}, [2]byte{162, 0}, 512,
		},
	} {
		t.Run(name, func(t *testing.T) {
			captured := tap(t, ports[0].switchPort)
			test.dialer.Devices, test.listener.Devices = []string{ports[0].card}, []string{ports[1].card}
			j := join(t, test.dialer, test.listener)
			j.exchange(t)
			require.Equal(t, map[byte]capture{
				1: {map[byte]bool{test.classes[0]: true}, test.mtu}, 2: {map[byte]bool{test.classes[1]: true}, test.mtu},
			}, captured())
			require.Equal(t, endpoint.Native{Put: true, Get: true, Atomics: true}, j.dialer.Path().Native)
		})
	}
}

func TestRDMAAPortThatWasDownAtDialJoinsLater(t *testing.T) {
	ports := newSwitch(t, 1500, 1500)
	rdmatest.Run(t, "ip link set %s down", ports[0].link)
	j := join(t, endpoint.Config{Devices: []string{ports[0].card, "rxe0", "rxe1"}, ExcludeCards: []string{"rxe1"}},
		endpoint.Config{Devices: []string{ports[1].card, "rxe0"}})
	j.exchange(t)
	rails := j.dialer.Path().Rails
	require.Len(t, rails, 2)
	require.Equal(t, []string{"rxe0", "rxe0", ports[0].card, ports[1].card},
		[]string{rails[0].Device.Name, rails[0].Peer.Name, rails[1].Device.Name, rails[1].Peer.Name})
	require.Contains(t, rails[1].Reason, "is not active")

	rdmatest.Run(t, "ip link set %s up", ports[0].link)
	require.Eventually(t, func() bool { return j.dialer.Path().Rails[1].Up }, time.Minute, 10*time.Millisecond)
	j.exchange(t)
}

func TestRDMADialOutlastsAnUnansweredARP(t *testing.T) {
	const silence = 2500 * time.Millisecond // the kernel gives up after a second
	ports := newSwitch(t, 1500, 1500)
	config := func(p port) endpoint.Config {
		return endpoint.Config{Devices: []string{p.card}, PeerTimeout: time.Minute}
	}
	rdmatest.Run(t, "ip link set %s nomaster", ports[0].switchPort)
	mended := make(chan error, 1)
	time.AfterFunc(silence, func() {
		mended <- exec.Command("ip", "link", "set", ports[0].switchPort, "master", ports[0].bridge).Run()
	})
	defer func() { require.NoError(t, <-mended) }()
	join(t, config(ports[0]), config(ports[1])).exchange(t)
}
