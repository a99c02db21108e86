// Package workload carries out a job.Spec between two processes, on weft's public API or on Go's sockets.
//
// A [Runner] is the active end and a [Server] the passive one. Each job has a connection of
// its own, on which the runner sends a request and the server answers with what it has set up.
// Two phases follow, a warm-up and the timed one. The runner ends a phase with a marker: a
// message whose length no payload has. The server returns it, which proves that all before it
// has arrived and stops the clock, and then reports what it consumed and what it found wrong.
//
// One goroutine of the server receives everything, as one thread does in the C reference.
package workload
