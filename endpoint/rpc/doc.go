// Package rpc makes calls over an endpoint: requests and replies, streams of messages, and attachments,
// which are memory of the caller's that a handler reads or writes at its own pace.
//
//	server := rpc.NewServer(rpc.ServerConfig{})
//	server.Handle("echo", func(ctx context.Context, call *rpc.Call) error {
//		call.Reply(call.Request())
//		return nil
//	})
//	go server.Serve(listener)
//
//	client := rpc.NewClient(ep, address)
//	reply, err := client.Call(ctx, "echo", []byte("hello"), nil)
//
// Any number of calls share a connection, and none waits for another's handler. Every method is safe from
// any goroutine.
package rpc
