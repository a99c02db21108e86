package tcp

import (
	"testing"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/test/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m.Run) }

type (
	Test = harness.Test
	Side = harness.Side
	Peer = harness.Peer
	Seed = harness.Seed
	None = harness.None
)

const (
	kib = 1 << 10
	mib = 1 << 20
)

func sockets() []string { return harness.AndTLS(harness.Only("socket")) }

// connect returns the ends of a stream over w. Each has the stream's connection as its Conn.
func connect(t testing.TB, s *Side, w harness.Wire, config harness.Config) (dialer, listener *Peer) {
	dialer, listener = s.Hosts(t, w)
	dialer.Open(config)
	listener.Open(config)
	dialer.DialStream(listener.ListenStream())
	listener.AcceptStream()
	useStream.On(dialer, None{})
	useStream.On(listener, None{})
	return dialer, listener
}

var useStream = harness.NewStep(func(s *Side) { s.Conn = s.Stream.(*endpoint.Stream).Conn() })
