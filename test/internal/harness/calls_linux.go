package harness

import (
	"context"
	"sync"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/mr"
)

// EveryCall makes one call of each kind side by side, and returns their errors by the name of
// the operation. Each needs the peer to finish. The handle is to a KiB or more, with all rights.
func EveryCall(ctx context.Context, conn *endpoint.Conn, handle mr.Remote) map[string]error {
	batch := conn.NewBatch()
	batch.Put(handle, make([]byte, 1024))
	batch.Send(nil)
	outcomes := map[string]error{}
	var mu sync.Mutex
	var calls sync.WaitGroup
	for op, call := range map[string]func() error{
		"send":         func() error { return conn.Send(ctx, make([]byte, 5<<20)) },
		"recv":         func() error { return second(conn.Recv(ctx, make([]byte, 1024))) },
		"put":          func() error { return conn.Put(ctx, handle, make([]byte, 1024)) },
		"get":          func() error { return conn.Get(ctx, make([]byte, 1024), handle) },
		"fetch-add":    func() error { return second(conn.FetchAdd(ctx, handle, 1)) },
		"compare-swap": func() error { return second(conn.CompareSwap(ctx, handle, 0, 1)) },
		"batch":        func() error { return batch.Do(ctx) },
	} {
		calls.Go(func() {
			err := call()
			mu.Lock()
			defer mu.Unlock()
			outcomes[op] = err
		})
	}
	calls.Wait()
	return outcomes
}

func second[T any](_ T, err error) error { return err }
