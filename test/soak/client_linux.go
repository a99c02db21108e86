package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/mr"
	"github.com/weft/weft/test/internal/harness"
)

// writers is the number of journals of a client. They and its messages share one connection.
const writers = 2

type job struct {
	Transport, Addr string
	Journals        []journal
	Fragile         mr.Remote
	Seed            uint64
}

var (
	finishing atomic.Bool
	finish    = harness.NewStep(func(*harness.Side) { finishing.Store(true) })
)

// work dials again whenever its connection has been lost, until finish.
var work = harness.NewProc(func(s *harness.Side, job job) {
	e := s.Open(harness.Config{PeerTimeout: peerTimeout})
	workers := []*worker{{memory: make([]byte, maxMessage)}}
	for i, j := range job.Journals {
		workers = append(workers, &worker{journal: &j, memory: make([]byte, maxRecord)})
		if i%2 == 1 {
			workers[i+1].memory = s.Alloc(maxRecord, mr.Local).Bytes()
		}
	}
	workers = append(workers, &worker{fragile: job.Fragile, memory: make([]byte, fragileSize)})
	for round := uint64(0); !finishing.Load(); round++ {
		conn, err := e.Dial(s.Ctx, job.Addr)
		if err != nil { // one of the two was stopped; lasting failure shows as a hang
			time.Sleep(10 * time.Millisecond)
			continue
		}
		s.Together(len(workers), func(s *harness.Side, i int) {
			defer func() { _ = conn.Close() }() // ends the others
			w := workers[i]
			w.Side, w.conn, w.random = s, conn, rand.New(rand.NewPCG(job.Seed+round, uint64(i)))
			if err := w.run(); err != nil && !errors.Is(err, net.ErrClosed) {
				require.ErrorIs(s, err, endpoint.ErrPeerLost)
			}
		})
	}
})

type worker struct {
	*harness.Side
	conn    *endpoint.Conn
	random  *rand.Rand
	memory  []byte
	journal *journal // nil for the one that sends messages, and the one that has a fragile region
	fragile mr.Remote
	count   uint64 // acknowledged
}

func (w *worker) run() (err error) {
	step := w.echo
	if w.journal != nil {
		step, err = w.write, w.resume()
	} else if w.fragile.Len() > 0 {
		step = w.probe
	}
	for err == nil && !finishing.Load() {
		err = step()
	}
	return err
}

// persist repeats call until it has not been cancelled, which one try in four may be.
func (w *worker) persist(call func(context.Context) error) error {
	for {
		ctx, cancel := w.Ctx, func() {}
		if w.random.IntN(4) == 0 {
			ctx, cancel = context.WithTimeout(ctx, time.Duration(w.random.Int64N(int64(2*time.Millisecond))))
		}
		err := call(ctx)
		if cancel(); !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
	}
}

func (w *worker) echo() error {
	number := w.random.Uint32() >> 1
	seed, buf := harness.Seed(number), w.memory[:sizeOf(uint64(number), maxMessage)]
	if err := w.persist(func(ctx context.Context) error {
		err := w.conn.Send(ctx, seed.Fill(buf))
		if harness.MayStillArrive(w.Transport, err) {
			return nil
		}
		return err
	}); err != nil {
		return err
	}
	return w.persist(func(ctx context.Context) error {
		clear(buf)
		n, err := w.conn.Recv(ctx, w.memory)
		if err == nil {
			require.Equal(w, len(buf), n, w.Transport)
			seed.Check(w, buf)
		}
		return err
	})
}

// probe uses memory that may fault.
func (w *worker) probe() error {
	time.Sleep(5 * time.Millisecond)
	buf := w.memory[:sizeOf(w.random.Uint64(), fragileSize)]
	err := w.persist(func(ctx context.Context) error { return w.conn.Put(ctx, w.fragile, harness.Seed(1).Fill(buf)) })
	if err == nil {
		clear(buf)
		err = w.persist(func(ctx context.Context) error { return w.conn.Get(ctx, buf, w.fragile) })
	}
	if err == nil {
		harness.Seed(1).Check(w, buf[:min(len(buf), soundPart)])
	} else if errors.Is(err, mr.ErrAccess) {
		require.ErrorIs(w, err, syscall.EFAULT)
		require.Greater(w, len(buf), soundPart)
		return nil
	}
	return err
}

// resume checks what an earlier connection, or an earlier process, was told had been written.
func (w *worker) resume() error {
	count, err := w.conn.FetchAdd(w.Ctx, w.journal.Whole, 0)
	if err != nil {
		return err
	}
	require.GreaterOrEqual(w, count, w.count, "an acknowledged count was lost")
	w.count = count
	// That connection's last step may still take effect, so the oldest record can be on its way out.
	for number := intact(count + 1); number <= count && err == nil; number++ {
		err = w.read(number)
	}
	return err
}

func (w *worker) read(number uint64) error {
	record := w.journal.record(number)
	buf := w.memory[:record.Len()]
	err := w.persist(func(ctx context.Context) error {
		clear(buf)
		return w.conn.Get(ctx, buf, record)
	})
	if err == nil {
		harness.Seed(number).Check(w, buf)
	}
	return err
}

func (w *worker) write() error {
	number := w.count + 1
	record := w.journal.record(number)
	buf := harness.Seed(number).Fill(w.memory[:record.Len()])
	put := func(ctx context.Context) error { return w.conn.Put(ctx, record, buf) }
	if w.random.IntN(2) == 0 {
		b, piece := w.conn.NewBatch(), 1+len(buf)/(1+w.random.IntN(64))
		for end := len(buf); end > 0; end -= piece {
			start := max(end-piece, 0)
			b.Put(record.Slice(start, end-start), buf[start:end])
		}
		put = b.Do
	}
	if err := w.persist(put); err != nil {
		return err
	}
	err := w.persist(func(ctx context.Context) error {
		old, err := w.conn.CompareSwap(ctx, w.journal.Whole, w.count, number)
		if err == nil { // a cancelled try may have succeeded
			require.Contains(w, []uint64{w.count, number}, old)
		}
		return err
	})
	if err != nil {
		return err
	}
	w.count = number
	oldest := intact(number)
	return w.read(oldest + w.random.Uint64N(number-oldest+1))
}
