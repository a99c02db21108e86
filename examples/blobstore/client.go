package main

import (
	"context"
	"encoding/binary"
	"log"
	"math/rand/v2"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/examples/internal/job"
	"github.com/weft/weft/mr"
)

const (
	workers  = 16
	patience = time.Minute
)

func largest() int {
	if *job.Small {
		return 1 << 20
	}
	return 64 << 20
}

type tally struct {
	Gets, Puts, Bytes, TimedOut, CutOff int
	SmallGets                           []time.Duration
	Elapsed                             time.Duration
}

func (t *tally) add(u tally) {
	t.Gets, t.Puts, t.Bytes = t.Gets+u.Gets, t.Puts+u.Puts, t.Bytes+u.Bytes
	t.TimedOut, t.CutOff = t.TimedOut+u.TimedOut, t.CutOff+u.CutOff
	t.SmallGets = append(t.SmallGets, u.SmallGets...)
}

// A worker writes and reads versions of one object, through one buffer.
type worker struct {
	tally
	ep     *endpoint.Endpoint
	store  client
	key    uint64
	buffer []byte
	region *mr.Region
	// The server holds a version from oldest to newest: a PUT that failed may have happened.
	oldest, newest uint64
}

// newWorker returns a worker whose object is in the store.
func newWorker(ep *endpoint.Endpoint, store client, size int) *worker {
	w := &worker{ep: ep, store: store, key: rand.Uint64(), buffer: make([]byte, size)}
	w.expose()
	insist(w.put)
	return w
}

func (w *worker) expose() {
	w.region = job.Must(w.ep.Register(w.buffer, mr.RemoteRead|mr.RemoteWrite))
}

func load(ctx context.Context, ep *endpoint.Endpoint) {
	store := newClient(*job.Addr, ep.DialStream) // all that gRPC needs to run over weft
	var all []*worker
	for i := range workers {
		all = append(all, newWorker(ep, store, min(4096<<i, largest())))
	}
	for name, transport := range ep.Stats().Transports {
		if transport.Peers > 0 {
			job.Report(name)
		}
	}

	start := time.Now()
	var running sync.WaitGroup
	for _, w := range all {
		running.Go(func() { w.run(ctx) })
	}
	running.Wait()
	total := tally{Elapsed: time.Since(start)}
	for _, w := range all {
		total.add(w.tally)
	}
	job.Check(store.Close())
	job.Report(total)
}

func (w *worker) run(ctx context.Context) {
	usual := time.Millisecond
	for i := rand.N(100); ctx.Err() == nil; i++ {
		request, start := w.put, time.Now()
		if rand.N(100) < 70 {
			request = w.get
		}
		if i%100 == 0 {
			request(rand.N(usual)) // this one is likely to time out in mid-transfer
		} else if request(patience) {
			usual = time.Since(start) + 1
		}
	}
	insist(w.get)
	job.Check(w.region.Close())
}

func insist(request func(time.Duration) bool) {
	for range 10 {
		if request(patience) {
			return
		}
	}
	log.Fatal("a request was cut off ten times in a row")
}

func (w *worker) put(timeout time.Duration) bool {
	w.newest++
	job.Fill(w.buffer, w.key+w.newest)
	if !w.call("Put", timeout) {
		return false
	}
	w.oldest = w.newest
	w.Puts++
	return true
}

func (w *worker) get(timeout time.Duration) bool {
	clear(w.buffer)
	start := time.Now()
	if !w.call("Get", timeout) {
		return false
	}
	if len(w.buffer) <= 16<<10 {
		w.SmallGets = append(w.SmallGets, time.Since(start))
	}
	w.verify(w.buffer)
	w.Gets++
	return true
}

func (w *worker) verify(object []byte) {
	version := binary.LittleEndian.Uint64(object) - w.key
	if version < w.oldest || version > w.newest || !job.Holds(object, w.key+version) {
		log.Fatalf("object %x is wrong: it should be a whole version from %d to %d", w.key, w.oldest, w.newest)
	}
}

func (w *worker) call(method string, timeout time.Duration) bool {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	_, err := w.store.call(ctx, method, request{w.key, w.region.Remote()})
	switch code := status.Code(err); {
	case err == nil:
		w.Bytes += len(w.buffer)
		return true
	case code == codes.Unavailable:
		w.CutOff++
	case timeout < patience && (code == codes.DeadlineExceeded || code == codes.Canceled):
		w.TimedOut++
	default:
		log.Fatalf("%s: %v", method, err)
	}
	// The server may still be working on the buffer. Closing the region revokes the handle
	// that it holds, and so the buffer can be used again at once.
	job.Check(w.region.Close())
	w.expose()
	return false
}
