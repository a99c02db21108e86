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
	// A slow peer is not a silent one, however slow.
	PeerTimeout time.Duration
	// MaxSpin bounds how long a call polls in vain before it sleeps, and eight times that within a large
	// transfer. One goroutine of an endpoint spins at a time, and only while waits have lately been shorter
	// than this. The default is 50 microseconds, and the most is a second. A negative value turns spinning off.
	MaxSpin time.Duration
	// HandshakeTLS makes both sides authenticate. The payload is not encrypted.
	HandshakeTLS *tls.Config
	// EarlyBytes bounds the memory of the messages that a connection stores while a receiver waits
	// for a later one: see ErrUnmatched. The default is 64 MiB. Up to 4 MiB of messages are stored
	// regardless, which take 13 MiB if they are tiny.
	EarlyBytes int
	// DisableMapping has every Put, Get and atomic on shm served by the region's owner, in both directions,
	// and keeps the memory from Alloc private. Otherwise a peer of the same user maps a region from Alloc
	// or a pool that has 64 KiB or more and grants RemoteRead, and then needs no help from its owner.
	DisableMapping bool
	// Cache limits each RDMA device's cache of registrations, or turns it off.
	Cache mr.CacheConfig
	// Logger is told of path choices, refused handshakes and lost peers.
	Logger *slog.Logger
}

const (
	defaultPeerTimeout = 10 * time.Second
	minPeerTimeout     = 10 * time.Millisecond
	defaultEarlyBytes  = 64 << 20
	defaultMaxSpin     = 50 * time.Microsecond
)

// complete checks c and fills in its defaults. The result shares nothing with the caller.
func (c Config) complete() (Config, error) {
	c.PeerTimeout = cmp.Or(c.PeerTimeout, defaultPeerTimeout)
	c.EarlyBytes = cmp.Or(c.EarlyBytes, defaultEarlyBytes)
	c.MaxSpin = cmp.Or(c.MaxSpin, defaultMaxSpin)
	c.Logger = cmp.Or(c.Logger, slog.New(slog.DiscardHandler))
	c.Devices, c.HandshakeTLS = slices.Clone(c.Devices), c.HandshakeTLS.Clone()
	switch {
	case c.PeerTimeout < minPeerTimeout:
		return c, fmt.Errorf("PeerTimeout is %v, and must be at least %v", c.PeerTimeout, minPeerTimeout)
	case c.MaxSpin > time.Second:
		return c, fmt.Errorf("MaxSpin is %v, and must be at most a second", c.MaxSpin)
	case c.EarlyBytes < 0:
		return c, fmt.Errorf("EarlyBytes is %d, and must not be negative", c.EarlyBytes)
	case c.HandshakeTLS != nil:
		return c, handshake.CheckTLS(c.HandshakeTLS)
	}
	return c, nil
}
