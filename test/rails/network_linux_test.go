package rails

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/test/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m.Run) }

// run runs a command of iproute2 in the namespace of s.
func run(s *harness.Side, format string, args ...any) {
	words := strings.Fields(fmt.Sprintf(format, args...))
	output, err := exec.Command("/sbin/"+words[0], words[1:]...).CombinedOutput()
	require.NoError(s, err, "%s: %s", words, output)
}

func linkName(i int) string { return fmt.Sprint("rail", i) }

type wiring struct {
	Host     int   // the last byte of its addresses
	Megabits []int // for each link
	PeerPid  int   // if this side makes the links
	Config   harness.Config
}

var wire = harness.NewProc(func(s *harness.Side, w wiring) {
	run(s, "ip link set lo up")
	for i, rate := range w.Megabits {
		name := linkName(i)
		if w.PeerPid != 0 {
			run(s, "ip link add name %s type veth peer name %[1]s netns %d", name, w.PeerPid)
		}
		run(s, "ip address add 198.18.%d.%d/24 dev %s", i, w.Host, name)
		run(s, "ip link set %s mtu 9000 up", name)
		run(s, "tc qdisc add dev %s root tbf rate %dmbit burst 128k limit 8m", name, rate)
		w.Config.Devices = append(w.Config.Devices, name)
	}
	s.Host = fmt.Sprint("198.18.0.", w.Host)
	s.Open(w.Config)
})

// connect returns two processes with nothing between them but links of the given rates.
// The first link carries the handshake.
func connect(t testing.TB, s *harness.Side, config harness.Config, megabits ...int) (dialer, listener *harness.Peer) {
	harness.NeedNamespaces(t)
	dialer, listener = s.Spawn(harness.Process{Namespaces: unix.CLONE_NEWNET}), s.Spawn(harness.Process{Namespaces: unix.CLONE_NEWNET})
	wire.On(dialer, wiring{1, megabits, listener.Pid(), config})
	wire.On(listener, wiring{2, megabits, 0, config})
	require.Len(t, dialer.Dial(listener.Listen()).Rails, len(megabits))
	listener.Accept()
	return dialer, listener
}
