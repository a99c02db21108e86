//go:build linux && cgo

package ofi_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/weft/weft/mr"
	"github.com/weft/weft/ofi"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// An endpoint sends a message to itself, and then reads its own memory as a peer would.
// A real peer would be given the endpoint's Name and the region's Remote.
func Example() {
	info := must(ofi.Discover(ofi.Query{Provider: "shm", Type: ofi.RDM, Caps: ofi.CapMsg | ofi.CapRMA})).Found[0]
	fabric := must(ofi.OpenFabric(info))
	domain := must(fabric.OpenDomain(ofi.DomainConfig{}))
	queue := must(domain.OpenCQ(ofi.CQConfig{}))
	peers := must(domain.OpenAV(1))
	endpoint := must(domain.OpenEndpoint(ofi.EndpointConfig{CQ: queue, AV: peers}))
	region := must(domain.Register([]byte("from a region"), mr.RemoteRead))
	self := must(peers.Insert(must(endpoint.Name())))

	message, fetched := make([]byte, 5), make([]byte, 13)
	ops := []ofi.Op{
		{Kind: ofi.OpRecv, Buffer: ofi.Bytes(message)},
		{Kind: ofi.OpSend, Buffer: ofi.Bytes([]byte("hello")), Peer: self},
		{Kind: ofi.OpRead, Buffer: ofi.Bytes(fetched), Peer: self, Remote: region.Remote(0)},
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	done := make([]ofi.Completion, len(ops))
	for len(ops) > 0 {
		n, err := endpoint.Post(ops)
		if ops = ops[n:]; err == ofi.ErrAgain {
			check(ctx.Err())
			_, err = queue.Poll(nil) // makes room
		}
		check(err)
	}
	for n := 0; n < len(done); {
		n += must(queue.Wait(ctx, done[n:]))
	}
	for _, c := range done {
		check(c.Err)
	}
	fmt.Printf("%s, %s\n", message, fetched)

	for _, object := range []interface{ Close() error }{fabric, domain, queue, peers, endpoint, region} {
		check(object.Close()) // any order will do
	}
	// Output: hello, from a region
}

func ExampleDiscover() {
	discovery, _ := ofi.Discover(ofi.Query{Provider: "shm", Type: ofi.MSG})
	fmt.Println(len(discovery.Found), discovery.Rejected)
	// Output: 0 [shm: has no MSG endpoints]
}
