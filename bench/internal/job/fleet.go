package job

import (
	"cmp"
	"fmt"
	"time"

	"github.com/weft/weft/bench/internal/units"
)

// A Load is what the connections of a Fleet do.
type Load string

// The loads.
const (
	Echo  Load = "echo"  // requests on connections that stay open
	Idle  Load = "idle"  // nothing, after one request each
	Churn Load = "churn" // each request dials, and closes afterwards
	Storm Load = "storm" // all dial at once, beside a connection that is in use
)

// Loads are the values of Spec.Load, and FleetOps those of Spec.Op in a Fleet.
var (
	Loads    = []Load{Echo, Idle, Churn, Storm}
	FleetOps = []Op{Stream, Send, Tagged, RPC, WeftGRPC, GRPC, DRPC}
)

// Defaults and limits of a Fleet.
const (
	RequestSize = 256
	MinRequest  = 8 // room for the number of the goroutine that awaits the echo
	MaxConns    = 100_000
	MaxRate     = 100_000_000

	maxCallers = 1 << 18
)

// loadDefaults has the connections and the time of each load.
var loadDefaults = map[Load]struct {
	conns    int
	duration time.Duration
}{
	Echo:  {200, time.Second},
	Idle:  {2000, 16 * time.Second},    // two liveness probes of each connection
	Churn: {1, 500 * time.Millisecond}, // closed TCP connections keep their ports for a while
	Storm: {2000, 0},                   // it lasts until all have connected
}

// FleetFigures are the part of a Result that only a Fleet has. The server is the peer.
type FleetFigures struct {
	// CallP50 and CallP99 leave out the time for which a request at a fixed rate waited to be made.
	CallP50 float64 `json:"call_p50_usec,omitempty"`
	CallP99 float64 `json:"call_p99_usec,omitempty"`
	// Stall is the longest round trip of an established connection during a Storm.
	Stall float64 `json:"stall_usec,omitempty"`

	CPUPercent     float64 `json:"cpu_percent,omitempty"` // of one core
	PeerCPUPercent float64 `json:"peer_cpu_percent,omitempty"`

	// ConnBytes and PeerConnBytes each include the whole of SharedConnBytes.
	ConnBytes           float64 `json:"bytes_per_conn,omitempty"`
	PeerConnBytes       float64 `json:"peer_bytes_per_conn,omitempty"`
	SharedConnBytes     float64 `json:"shared_bytes_per_conn,omitempty"`
	ConnDescriptors     float64 `json:"descriptors_per_conn,omitempty"`
	PeerConnDescriptors float64 `json:"peer_descriptors_per_conn,omitempty"`
}

// resolveFleet drops the fields that the load has no use for, so that a Grid runs it only once.
func (s Spec) resolveFleet() (Spec, error) {
	s.Load, s.Op, s.Size = cmp.Or(s.Load, Echo), cmp.Or(s.Op, Stream), cmp.Or(s.Size, RequestSize)
	s.API, s.Memory, s.PeerMemory, s.Batch, s.Verify = Conn, Plain, Plain, 1, true
	s.Conns, s.Duration = cmp.Or(s.Conns, loadDefaults[s.Load].conns), cmp.Or(s.Duration, loadDefaults[s.Load].duration)
	if err := cmp.Or(
		OneOf("-load", s.Load, Loads),
		OneOf("-op", s.Op, FleetOps),
		within("-size", s.Size, MinRequest, MaxSize, units.Size),
		within("-conns", s.Conns, 1, MaxConns, count),
		within("-goroutines", s.Goroutines, 0, MaxGoroutines, count),
		within("-rate", s.Rate, 0, MaxRate, count),
		within("-duration", s.Duration, 0, MaxDuration, time.Duration.String),
	); err != nil {
		return s, err
	}
	if s.Load != Echo || s.Goroutines == 0 {
		s.Goroutines = 1
	}
	if s.Load == Idle || s.Load == Storm {
		s.Rate = 0
	}
	if s.Load == Storm {
		s.Duration = 0
	}
	if s.IsGo() && s.Op.IsMessage() {
		s.Op = Stream
	} else if s.IsGo() {
		s.Op = s.Op.onSockets()
	} else if s.Op == Send && s.Goroutines > 1 {
		s.Op = Tagged // or one goroutine would get another's echo
	}
	if callers := int64(s.Conns) * int64(s.Goroutines); callers > maxCallers || callers*int64(s.Size) > maxFootprint/4 {
		return s, fmt.Errorf("%s %w: over 1 GiB or %d requests would be in flight; lower -size, -conns or -goroutines", s, ErrUnsuited, maxCallers)
	}
	return s, nil
}
