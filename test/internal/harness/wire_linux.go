package harness

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/rdmatest"
)

// A Wire is a link between two hosts. Each rate is for one direction, and zero means no limit.
type Wire struct {
	RoundTrip    time.Duration
	Megabits     int // a second
	FlowMegabits int // of each TCP connection, in place of that
}

// The hosts at the ends of a wire, and what each calls its interface.
const (
	NearHost   = "198.18.0.1"
	FarHost    = "198.18.0.2"
	WireDevice = "wire"
)

const (
	wireMTU = 65000
	// flowClasses is the number of ports that a host dials from. Each has a rate of its own.
	flowClasses = 256
	// wirePackets bounds those under way in one direction.
	wirePackets = 1 << 14
)

// Hosts returns two peers that have opened nothing, each with a network of its own, and with w between them.
// Their sockets' buffers may grow to 64 MiB.
func (s *Side) Hosts(t testing.TB, w Wire) (near, far *Peer) {
	NeedNamespaces(t)
	carrier := s.Spawn(OwnNetwork) // is dismissed last
	near, far = s.Spawn(OwnNetwork), s.Spawn(OwnNetwork)
	layWire.On(carrier, wireEnds{w, [2]int{near.Pid(), far.Pid()}})
	plugWire.On(near, wireEnd{w, NearHost})
	plugWire.On(far, wireEnd{w, FarHost})
	return near, far
}

type wireEnds struct {
	Wire
	Pids [2]int
}

type wireEnd struct {
	Wire
	Host string
}

// layWire carries the packets itself, since not every kernel has netem.
var layWire = NewProc(func(s *Side, w wireEnds) {
	var ends [2]*os.File
	for i, pid := range w.Pids {
		ends[i] = openTunnel(s)
		rdmatest.Run(s, "ip link set %s netns %d", WireDevice, pid)
	}
	var carrying sync.WaitGroup
	for i, from := range ends {
		carrying.Go(func() { delay(from, ends[1-i], w.RoundTrip/2) })
	}
	s.Cleanup(func() {
		for _, end := range ends {
			require.NoError(s, end.Close())
		}
		carrying.Wait()
	})
})

func openTunnel(s *Side) *os.File {
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	require.NoError(s, err)
	request, err := unix.NewIfreq(WireDevice)
	require.NoError(s, err)
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
	require.NoError(s, unix.IoctlIfreq(fd, unix.TUNSETIFF, request))
	require.NoError(s, unix.IoctlSetInt(fd, unix.TUNSETOFFLOAD, unix.TUN_F_CSUM)) // so that nobody computes checksums
	return os.NewFile(uintptr(fd), "tun")
}

type packet struct {
	due   time.Time
	size  int
	bytes [1 << 16]byte
}

// delay writes each packet that long after it has read it, until from is closed.
func delay(from, to *os.File, by time.Duration) {
	underWay, spare := make(chan *packet, wirePackets), sync.Pool{New: func() any { return new(packet) }}
	go func() {
		defer close(underWay)
		for {
			p := spare.Get().(*packet)
			var err error
			if p.size, err = from.Read(p.bytes[:]); err != nil {
				return
			}
			p.due = time.Now().Add(by)
			underWay <- p
		}
	}()
	for p := range underWay {
		for early := time.Until(p.due); early > 0; early = time.Until(p.due) {
			_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(early))), nil) // Go's own timers are as coarse as a millisecond
		}
		_, _ = to.Write(p.bytes[:p.size]) // an end that is down loses it
		spare.Put(p)
	}
}

var plugWire = NewProc(func(s *Side, w wireEnd) {
	const firstPort = 160 * flowClasses
	s.Host = w.Host
	for name, value := range map[string]string{
		"tcp_rmem": "4096 131072 67108864", "tcp_wmem": "4096 16384 67108864", "tcp_no_metrics_save": "1",
		"ip_local_port_range": fmt.Sprint(firstPort, firstPort+flowClasses-1),
	} {
		require.NoError(s, os.WriteFile("/proc/sys/net/ipv4/"+name, []byte(value), 0))
	}
	rdmatest.Run(s, "ip link set lo up")
	rdmatest.Run(s, "ip address add %s/24 dev %s", w.Host, WireDevice)
	rdmatest.Run(s, "ip link set %s mtu %d txqueuelen %d up", WireDevice, wireMTU, wirePackets)
	switch {
	case w.FlowMegabits > 0:
		capFlows(s, w)
	case w.Megabits > 0:
		rdmatest.Run(s, "tc qdisc replace dev %s root tbf rate %dmbit burst 512k limit 64m", WireDevice, w.Megabits)
	}
})

// capFlows tells connections apart by the last byte of the near host's port, so that host must be the one to dial.
func capFlows(s *Side, w wireEnd) {
	port := "sport"
	if w.Host == FarHost {
		port = "dport"
	}
	var script strings.Builder
	fmt.Fprintf(&script, "qdisc replace dev %s root handle 1: htb\n", WireDevice)
	for i := range flowClasses {
		fmt.Fprintf(&script, "class add dev %s parent 1: classid 1:%x htb rate %dmbit burst 256k cburst 256k quantum %d\n", WireDevice, i+1, w.FlowMegabits, wireMTU)
		fmt.Fprintf(&script, "filter add dev %s parent 1: protocol ip prio 1 u32 match ip %s %d 0xff flowid 1:%x\n", WireDevice, port, i, i+1)
	}
	file, err := os.CreateTemp("", "weft-tc")
	require.NoError(s, err)
	defer func() { require.NoError(s, os.Remove(file.Name())) }()
	_, err = file.WriteString(script.String())
	require.NoError(s, err)
	require.NoError(s, file.Close())
	rdmatest.Run(s, "tc -batch %s", file.Name())
}
