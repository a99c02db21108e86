package metrics

import "github.com/prometheus/client_golang/prometheus"

// A family is a metric, less its prefix and its endpoint label.
type family struct {
	name, help string
	kind       prometheus.ValueType // zero for a histogram
	labels     []string
}

func counter(name, help string, labels ...string) *family {
	return &family{name + "_total", help, prometheus.CounterValue, labels}
}

func gauge(name, help string, labels ...string) *family {
	return &family{name, help, prometheus.GaugeValue, labels}
}

var (
	operations      = counter("operations", "Operations of this side that succeeded.", "transport", "kind")
	operationBytes  = counter("operation_bytes", "Bytes that those operations moved.", "transport", "kind")
	operationErrors = counter("operation_errors", "Calls that failed or were cancelled.", "transport", "kind")
	creditStalls    = counter("credit_stalls", "Times that a sender had to wait for its receiver.", "transport")
	unregistered    = counter("unregistered_transfers", "Transfers that were copied because their memory could not be registered, and small Gets into a GPU.", "transport")
	mappedBytes     = counter("mapped_bytes", "Bytes that this side moved through its mappings of peers' regions.", "transport")

	peers       = gauge("peers", "Open connections.", "transport")
	connections = counter("connections", "Connections made, in either direction.", "transport")
	peersLost   = counter("peers_lost", "Connections that ended other than by Close.", "transport")
	fallbacks   = counter("fallbacks", "Connections that took this transport because a better one failed.", "transport")
	refused     = counter("handshakes_refused", "Incoming connections that failed the handshake.")

	rails        = gauge("rails", "Rails of open connections on a local device.", "transport", "device", "state")
	railBytes    = counter("rail_bytes", "Bytes that a local device carried.", "transport", "device", "direction")
	railFailures = counter("rail_failures", "Failures of rails on a local device.", "transport", "device")

	calls       = counter("rpc_calls", "Calls and streams of package rpc that have ended.", "side", "method", "code")
	callSeconds = &family{name: "rpc_call_seconds", help: "How long they took.", labels: []string{"side", "method"}}

	regions     = gauge("regions", "Open regions.")
	regionBytes = gauge("region_bytes", "Memory that the open regions cover.")
	pinnedBytes = gauge("process_pinned_bytes", "Host memory that the whole process has registered with devices.")

	cacheHits          = counter("cache_hits", "Slices whose registration was in the cache.")
	cacheMisses        = counter("cache_misses", "Slices that had to be registered.")
	cacheUncached      = counter("cache_uncached", "Misses whose registration could not be kept.")
	cacheEvictions     = counter("cache_evictions", "Entries dropped for a limit, for age or for a wider entry.")
	cacheInvalidations = counter("cache_invalidations", "Entries dropped because their pages left the process.")
	cacheEntries       = gauge("cache_entries", "Registrations in the cache.")
	cacheBytes         = gauge("cache_bytes", "Memory that the cache's entries cover.")
	cachePinnedBytes   = gauge("cache_pinned_bytes", "Memory that the cache's entries and its uncached registrations in use cover.")

	portStatistics = counter("port_statistics", "The kernel's counts for an RDMA port, of all processes, in the kernel's units.", "device", "port", "group", "name")
)

var families = []*family{
	operations, operationBytes, operationErrors, creditStalls, unregistered, mappedBytes,
	peers, connections, peersLost, fallbacks, refused,
	rails, railBytes, railFailures,
	calls, callSeconds,
	regions, regionBytes, pinnedBytes,
	cacheHits, cacheMisses, cacheUncached, cacheEvictions, cacheInvalidations, cacheEntries, cacheBytes, cachePinnedBytes,
	portStatistics,
}
