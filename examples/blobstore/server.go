package main

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/examples/internal/job"
	"github.com/weft/weft/mr"
)

const (
	poolSize = 64 << 20
	// chunkSize is the most that a request borrows, so that large ones leave room for small ones.
	chunkSize = 1 << 20
)

type addresses struct{ Weft, Plain string }

type footprint struct {
	Pool mr.PoolStats
	Go   uint64
}

// A store keeps each object in a file. It survives its process, but does not sync to survive its host.
type store struct {
	ep         *endpoint.Endpoint
	pool       *mr.Pool
	publishing sync.Mutex
	hot        atomic.Pointer[object] // a cache of one, so that the comparison times no file system
}

type object struct {
	key  uint64
	data []byte
}

func serve(ctx context.Context, ep *endpoint.Endpoint) {
	s := &store{ep: ep, pool: job.Must(ep.NewPool(poolSize, mr.Local))}
	server := newServer(map[string]method{"Put": s.put, "Get": s.get, "GetInline": s.getInline})
	weft, plain := job.Must(ep.ListenStream(*job.Addr)), job.Must(net.Listen("tcp", "127.0.0.1:0"))
	go func() { job.Check(server.Serve(weft)) }()
	go func() { job.Check(server.Serve(plain)) }()
	job.Report(addresses{weft.Addr().String(), plain.Addr().String()})

	<-ctx.Done()
	server.Stop()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	job.Report(footprint{s.pool.Stats(), memory.Sys})
	job.Check(s.pool.Close())
}

func (s *store) path(r request) string { return filepath.Join(*dir, strconv.FormatUint(r.Key, 16)) }

// put pulls the object from the client's buffer.
func (s *store) put(ctx context.Context, r request) ([]byte, error) {
	file, err := os.CreateTemp(*dir, "partial")
	if err != nil {
		return nil, err
	}
	err = s.withBuffer(ctx, r, func(buffer *endpoint.Section, chunk []byte) error {
		return copyAt(file, buffer, buffer.Size(), chunk)
	})
	if err = errors.Join(err, file.Close()); err == nil {
		err = s.publish(ctx, file.Name(), s.path(r))
	}
	if err != nil {
		_ = os.Remove(file.Name()) // the first error says more
	}
	return nil, err
}

// publish keeps a PUT that its client has given up from replacing a later one.
func (s *store) publish(ctx context.Context, partial, path string) error {
	s.publishing.Lock()
	defer s.publishing.Unlock()
	if err := ctx.Err(); err != nil {
		return err
	}
	s.hot.Store(nil)
	return os.Rename(partial, path)
}

// get pushes the object to the client's buffer, which is as long.
func (s *store) get(ctx context.Context, r request) ([]byte, error) {
	if hot := s.hot.Load(); hot != nil && hot.key == r.Key {
		conn, err := s.caller(ctx)
		if err != nil {
			return nil, err
		}
		return nil, retryable(conn.Put(ctx, r.Buffer, hot.data))
	}
	file, err := os.Open(s.path(r))
	if err != nil {
		return nil, err
	}
	err = s.withBuffer(ctx, r, func(buffer *endpoint.Section, chunk []byte) error {
		return copyAt(buffer, file, buffer.Size(), chunk)
	})
	return nil, errors.Join(err, file.Close())
}

// getInline is GET the usual way, with the object in the reply. It leaves the object in memory.
func (s *store) getInline(_ context.Context, r request) ([]byte, error) {
	s.publishing.Lock()
	defer s.publishing.Unlock()
	if hot := s.hot.Load(); hot != nil && hot.key == r.Key {
		return hot.data, nil
	}
	data, err := os.ReadFile(s.path(r))
	if err == nil {
		s.hot.Store(&object{r.Key, data})
	}
	return data, err
}

// caller returns the connection that carried the request, on which the request's handle works.
func (s *store) caller(ctx context.Context) (*endpoint.Conn, error) {
	caller, _ := peer.FromContext(ctx)
	if conn, ok := s.ep.ConnAt(caller.Addr); ok {
		return conn, nil
	}
	return nil, status.Error(codes.Unavailable, "the caller has no weft connection")
}

// withBuffer gives use the caller's buffer, and a chunk of the pool.
func (s *store) withBuffer(ctx context.Context, r request, use func(*endpoint.Section, []byte) error) error {
	conn, err := s.caller(ctx)
	if err != nil {
		return err
	}
	chunk, err := s.pool.Get(ctx, min(max(r.Buffer.Len(), 1), chunkSize))
	if err != nil {
		return err
	}
	// Whatever happens, nothing touches the chunk once use has returned.
	return retryable(errors.Join(use(conn.Section(ctx, r.Buffer), chunk.Bytes()), s.pool.Put(chunk)))
}

func retryable(err error) error {
	if errors.Is(err, endpoint.ErrPeerLost) {
		return status.Error(codes.Unavailable, err.Error())
	}
	return err
}

func copyAt(dst io.WriterAt, src io.ReaderAt, size int64, chunk []byte) error {
	n, err := io.CopyBuffer(io.NewOffsetWriter(dst, 0), io.NewSectionReader(src, 0, size), chunk)
	if err == nil && n < size {
		return status.Errorf(codes.OutOfRange, "the object has only %d bytes", n)
	}
	return err
}
