package calls

import (
	"context"
	"errors"

	"github.com/weft/weft/bench/internal/job"
	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/endpoint/rpc"
)

func serveRPC(spec job.Spec, listener *endpoint.Listener, answer Answer) Server {
	server := rpc.NewServer(rpc.ServerConfig{MaxRequestBytes: spec.Size + overhead})
	server.Handle(fullMethod, func(ctx context.Context, call *rpc.Call) error {
		reply, err := answer(ctx, call.Request())
		if attached := call.Attachments(); err == nil && len(attached) > 0 {
			_, err = attached[0].WriteAt(reply, 0)
		} else {
			call.Reply(reply)
		}
		return err
	})
	go func() { _ = server.Serve(listener) }()
	return func() { _ = server.Close() }
}

type rpcClient struct {
	*rpc.Client
	attach bool // the reply comes through an attachment
}

func dialRPC(ctx context.Context, spec job.Spec, ep *endpoint.Endpoint, addr string) (Client, *endpoint.Conn, error) {
	client := rpc.NewClient(ep, addr, rpc.MaxReplyBytes(spec.Size+overhead))
	conn, err := client.Connect(ctx)
	if err != nil {
		return nil, nil, errors.Join(err, client.Close())
	}
	return rpcClient{client, spec.Op == job.Attach}, conn, nil
}

func (c rpcClient) Call(ctx context.Context, _ int, request, reply []byte) ([]byte, error) {
	if !c.attach {
		return c.Client.Call(ctx, fullMethod, request, reply)
	}
	_, err := c.Client.Call(ctx, fullMethod, request, nil, rpc.Writable(reply))
	return reply, err
}
