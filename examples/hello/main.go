// Hello sends a handle to some memory, and then writes to that memory with a one-sided Put.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/mr"
)

func main() {
	ctx := context.Background()
	ep := must(endpoint.Open(endpoint.Config{}))
	listener := must(ep.Listen("127.0.0.1:0"))
	client := must(ep.Dial(ctx, listener.Addr().String())) // usually in another process
	server := must(listener.Accept(ctx))

	// The server lets its peer write to a slice, and sends the handle.
	inbox := make([]byte, 12)
	region := must(ep.Register(inbox, mr.RemoteWrite))
	check(server.Send(ctx, must(region.Remote().MarshalBinary())))

	// The client puts bytes there. The server's program takes no part.
	message := make([]byte, mr.RemoteSize)
	n := must(client.Recv(ctx, message))
	var remote mr.Remote
	check(remote.UnmarshalBinary(message[:n]))
	check(client.Put(ctx, remote, []byte("hello, weft!")))

	check(region.Close()) // no peer can reach inbox now
	fmt.Printf("%s (over %s)\n", inbox, client.Path().Transport)
	check(ep.Close())
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
