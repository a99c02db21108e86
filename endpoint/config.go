package endpoint

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/weft/weft/endpoint/internal/handshake"
	"github.com/weft/weft/mr"
)

// Config configures an Endpoint. The zero value is a good configuration.
type Config struct {
	// Transports lists those allowed, best first: "shm", "verbs", "socket", or "ofi/NAME" for a
	// libfabric provider. If it is empty they are shm, those for this host's RDMA cards, and socket.
	// Between two endpoints the dialer's order decides.
	Transports []string
	// Devices limits the endpoint to these RDMA devices, network interfaces, addresses or
	// subnets, each of which becomes a rail of its connections; "shm" allows shared memory too.
	// If it is empty, all equally good RDMA devices are used, and TCP follows the route of the
	// address that was dialled.
	Devices []string
	// RequireRDMA refuses every path whose Path.RDMA is false.
	RequireRDMA bool
	// PeerTimeout is how long a peer may be silent before it is lost. It also bounds a
	// handshake and Close. The default is 10 seconds, and the least is 10 milliseconds.
	// A link must be able to move 1 MiB in this time.
	PeerTimeout time.Duration
	// HandshakeTLS makes both sides authenticate. The payload is not encrypted.
	HandshakeTLS *tls.Config
	// EarlyBytes bounds the messages that a connection stores while a receiver waits for a
	// later one: see ErrUnmatched. The default is 32 MiB. Up to 4 MiB are stored regardless.
	EarlyBytes int
	// Cache limits each RDMA device's cache of registrations, or turns it off.
	Cache mr.CacheConfig
	// Logger is told of path choices, refused handshakes and lost peers.
	Logger *slog.Logger
}

const (
	defaultPeerTimeout = 10 * time.Second
	minPeerTimeout     = 10 * time.Millisecond
	defaultEarlyBytes  = 32 << 20
)

// complete checks c and fills in its defaults. The result shares nothing with the caller.
func (c Config) complete() (Config, error) {
	c.PeerTimeout = cmp.Or(c.PeerTimeout, defaultPeerTimeout)
	c.EarlyBytes = cmp.Or(c.EarlyBytes, defaultEarlyBytes)
	c.Logger = cmp.Or(c.Logger, slog.New(slog.DiscardHandler))
	c.Devices, c.HandshakeTLS = slices.Clone(c.Devices), c.HandshakeTLS.Clone()
	switch {
	case c.PeerTimeout < minPeerTimeout:
		return c, fmt.Errorf("PeerTimeout is %v, and must be at least %v", c.PeerTimeout, minPeerTimeout)
	case c.EarlyBytes < 0:
		return c, fmt.Errorf("EarlyBytes is %d, and must not be negative", c.EarlyBytes)
	case c.HandshakeTLS != nil:
		return c, handshake.CheckTLS(c.HandshakeTLS)
	}
	return c, nil
}

// heartbeat returns how often to speak so that neither side's timeout is missed by much.
func (c Config) heartbeat(peerTimeout time.Duration) time.Duration {
	return min(max(min(c.PeerTimeout, peerTimeout), minPeerTimeout)/10, time.Second)
}
