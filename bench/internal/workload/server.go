package workload

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"runtime"
	"sync"
	"time"

	"github.com/weft/weft/bench/internal/job"
	"github.com/weft/weft/bench/internal/meter"
	"github.com/weft/weft/bench/internal/units"
	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/mr"
)

const (
	maxClients = 64
	// overtime is how far a job may overrun before the server takes its memory back.
	overtime = 2 * time.Minute
	// budgetWait lets a job that has just ended give its memory to the next.
	budgetWait = time.Second
)

// A Server is the passive end of jobs, for several clients at once.
type Server struct {
	Config endpoint.Config
	// MaxMemory bounds the buffers of all clients together.
	MaxMemory int64
	// Private allows the jobs that work only on one host, and that trust the client.
	Private bool
	Log     *slog.Logger

	mu   sync.Mutex
	used int64
}

// Serve listens on addr, tells ready where, and serves until ctx ends.
func (s *Server) Serve(ctx context.Context, addr string, ready func(net.Addr)) error {
	ep, err := endpoint.Open(s.Config)
	if err != nil {
		return err
	}
	defer func() { _ = ep.Close() }() // its error is about clients that have gone
	listener, err := ep.Listen(addr)
	if err != nil {
		return err
	}
	ready(listener.Addr())

	var clients sync.WaitGroup
	defer clients.Wait()
	seats := make(chan struct{}, maxClients)
	for {
		seats <- struct{}{}
		conn, err := listener.Accept(ctx)
		if ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		clients.Go(func() {
			defer func() { <-seats }()
			if err := s.serve(ctx, ep, conn); err != nil && ctx.Err() == nil {
				s.Log.Warn("job failed", "client", conn.RemoteAddr(), "error", err)
			}
		})
	}
}

func (s *Server) serve(ctx context.Context, ep *endpoint.Endpoint, conn *endpoint.Conn) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	p := &passive{end: end{ctx: ctx, ep: ep, conn: conn}, cancel: cancel}
	p.onClose(conn.Close)
	defer p.close()

	offered, err := s.admit(p)
	if err != nil {
		var memlock *mr.MemlockError
		refusal := offer{Refusal: fmt.Sprintf("%.600s", err), Memlock: errors.As(err, &memlock)}
		_ = tell(ctx, conn, refusal) // the client may be why
		return err
	}
	s.Log.Info("serving", "client", conn.RemoteAddr(), "path", conn.Path().Transport, "job", p.spec.String())
	defer time.AfterFunc(p.spec.Duration+p.spec.Pause+overtime, cancel).Stop()
	if err := tell(ctx, conn, offered); err != nil {
		return err
	}
	if p.spec.Busy {
		go meter.Allocate(ctx)
	}
	return p.run()
}

// admit reads the client's request, and sets up for it if it is within bounds.
func (s *Server) admit(p *passive) (offer, error) {
	data, err := hearBytes(p.ctx, p.conn)
	if err != nil {
		return offer{}, err
	}
	asked, err := parseRequest(data)
	if err != nil {
		return offer{}, err
	}
	p.spec = asked.Spec
	if !s.Private && (p.spec.API == job.OFI || p.spec.Transport == job.GoUnix) {
		return offer{}, errors.New("-api ofi and go/unix run only without -connect")
	}
	need := footprint(p.spec)
	for deadline := time.Now().Add(budgetWait); !s.reserve(need); time.Sleep(budgetWait / 50) {
		if need > s.MaxMemory || time.Now().After(deadline) {
			return offer{}, fmt.Errorf("the job needs %d MiB, and all clients together may have %s; ask for less, or raise -max-memory of weftbench serve",
				(need+units.MiB-1)/units.MiB, units.Size(int(s.MaxMemory)))
		}
	}
	p.onClose(func() error {
		*p = passive{end: end{cleanup: p.cleanup}}
		runtime.GC() // plain slices are free only now
		s.reserve(-need)
		return nil
	})
	return p.setUp(asked)
}

func (s *Server) reserve(bytes int64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.used+bytes > s.MaxMemory {
		return false
	}
	s.used += bytes
	return true
}

// footprint is the most memory that the server holds for a resolved spec.
func footprint(s job.Spec) int64 {
	const perGoroutine, perCall = 2 * wordPitch, 16 * units.KiB
	size, goroutines := int64(s.Size), int64(s.Goroutines)
	need := size + int64(s.Span) + bulkPutters*int64(s.Bulk) + goroutines*perGoroutine
	if s.Op.IsCall() {
		need += grpcWindow + goroutines*(3*size+perCall) // each as it arrived, decoded and encoded
	}
	if s.PeerMemory == job.CUDA && s.Verify {
		need += size
	}
	return need
}

// hungUp reports whether err only means that the client has finished.
func hungUp(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, endpoint.ErrPeerClosed) }
