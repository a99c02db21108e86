package harness

import (
	"fmt"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/rdmatest"
)

// Rails stands for socket on two rails. Only a process with a network of its own can use it.
const Rails = "socket+socket"

var railDevices = []string{"rail0", "rail1"}

// OnlyRails lists Rails, if socket is among the chosen transports.
func OnlyRails() []string { return slices.Repeat([]string{Rails}, len(Only("socket"))) }

// HostTransportsAndRails is for [NetworkTests.On].
func HostTransportsAndRails() []string { return append(HostTransports(), OnlyRails()...) }

// OwnNetwork starts a peer for MakeNetwork.
var OwnNetwork = Process{Namespaces: unix.CLONE_NEWNET | unix.CLONE_NEWNS}

// MakeNetwork prepares the network of a peer that has its own. The peers that it spawns share it,
// and all their packets cross its loopback interface.
func (s *Side) MakeNetwork() {
	for _, command := range []string{
		"link set lo up mtu 1500 gso_max_size 16000", "link add rail0 up type veth peer name rail1", "link set rail1 up",
		"address add 198.18.0.1/24 dev rail0", "address add 198.18.1.1/24 dev rail1",
	} {
		rdmatest.Run(s, "ip %s", command)
	}
}

// A Link is what Shape makes of a network. The zero value is as fast as the host, and loses nothing.
type Link struct {
	Kilobits    int // a second, shared by all connections in both directions
	LossPercent int
}

// Shape changes the network that MakeNetwork made.
func (s *Side) Shape(l Link) {
	if l.Kilobits == 0 {
		rdmatest.Run(s, "tc qdisc replace dev lo root pfifo limit 10000")
	} else {
		rdmatest.Run(s, "tc qdisc replace dev lo root tbf rate %dkbit burst %d latency 200ms", l.Kilobits, max(l.Kilobits, 3200))
	}
	rules := "flush ruleset"
	if l.LossPercent > 0 {
		rules += fmt.Sprintf("; add table ip weft; add chain ip weft input { type filter hook input priority 0; }"+
			"; add rule ip weft input numgen random mod 100 < %d drop", l.LossPercent)
	}
	rdmatest.Run(s, "nft %s", rules)
}

// NetworkTests each run in a process with a network of its own, where Test.T is nil.
type NetworkTests map[string]Func[None, []string]

// NewNetworkTests must initialise a package-level variable, as NewFunc must.
func NewNetworkTests(tests ...func(*Test)) NetworkTests {
	all := NetworkTests{}
	for _, test := range tests {
		all[nameOf(test)] = NewFunc(func(s *Side, _ None) []string {
			s.MakeNetwork()
			t := &Test{Side: s}
			test(t)
			return t.log
		})
	}
	return all
}

// On is [On] for these tests.
func (tests NetworkTests) On(t *testing.T, transports []string) {
	NeedNamespaces(t)
	for name, test := range tests {
		each(t, name, transports, func(t *Test) {
			for _, line := range test.On(t.Spawn(OwnNetwork), None{}) {
				t.T.Log(line)
			}
		})
	}
}
