// Soak runs a server and several clients for a long time, while it cancels their calls, stops
// and kills their processes, makes the link that they share slow or lossy, and cuts the files under
// their regions. It fails on a wrong byte, a lost write, a slow peer that is taken for lost, a hang,
// a leak, or growth of the server's memory or descriptors.
//
//	go run ./test/soak -duration 1m
//
// The clients are spread over the transports. WEFT_RDMA_ADDR adds those of that card, and leaves the
// link alone. WEFT_TRANSPORTS narrows the list.
package main
