// Soak runs a server and several clients for a long time, while it cancels their calls and stops
// and kills their processes. It fails on a wrong byte, a lost write, a hang, a leak, or growth of
// the server's memory or descriptors.
//
//	go run ./test/soak -duration 1m
//
// The clients take the transports in turn. WEFT_RDMA_ADDR adds those of that card, and
// WEFT_TRANSPORTS narrows the list.
package main
