package session

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/endpoint/internal/wire"
	"github.com/weft/weft/internal/registry"
	"github.com/weft/weft/mr"
)

// Misuse of a batch.
var (
	ErrBatchRunning = errors.New("the batch is running: call Wait first")
	errNotStarted   = errors.New("the batch is not running: call Start first")
	errChanged      = fmt.Errorf("an attempt to change it was ignored: %w", ErrBatchRunning)
	errTooMany      = fmt.Errorf("a batch holds at most %d operations", math.MaxInt32)
)

// BatchError says which operation of a batch failed.
type BatchError struct {
	Index int    // counts from 0 in the order of building; the lowest, if several failed
	Op    string // "put", "get" or "send"
	Err   error
}

// Error names the operation and the cause.
func (e *BatchError) Error() string {
	return fmt.Sprintf("operation %d (%s): %v", e.Index, e.Op, e.Err)
}

// Unwrap returns the cause.
func (e *BatchError) Unwrap() error { return e.Err }

// A Batch is a list of operations that runs as one op. Its methods are safe from any goroutine.
type Batch struct {
	session *Session

	mu      sync.Mutex
	pieces  []piece
	sends   []send
	regions []*registry.Region // to hold while it runs
	totals  [kindsCounted]Counter
	count   int32
	invalid *BatchError // the first operation that cannot work
	// reach is the end of the allocation that the last piece lies in, as far as it is known.
	// A piece must not grow past it, since it keeps only that allocation alive.
	reach uintptr

	running, waiting, changed bool
	op                        op
}

// NewBatch returns an empty batch.
func (s *Session) NewBatch() *Batch {
	return &Batch{session: s, op: op{wake: make(chan struct{}, 1)}}
}

// Local is the memory of one operation: Bytes, or else Span.
type Local struct {
	Bytes  []byte
	Span   mr.Span
	IsSpan bool
}

// buffer resolves l, and returns the end of the allocation that it is known to lie in.
func (b *Batch) buffer(l *Local) (local driver.Buffer, reach uintptr, err error) {
	if !l.IsSpan {
		local = b.host(l.Bytes)
		return local, local.Addr() + uintptr(cap(l.Bytes)), nil
	}
	if local, err = spanBuffer(l.Span); local.Region != nil {
		b.willHold(local.Region)
		reach = local.Addr() + uintptr(local.Region.Len()-l.Span.Offset)
	}
	return local, reach, err
}

func (b *Batch) host(p []byte) driver.Buffer {
	if last := len(b.regions) - 1; last >= 0 && b.regions[last].Contains(p) {
		return driver.Host(p, b.regions[last])
	}
	region := b.session.config.Table.Find(p)
	if region != nil && !region.Registered() { // otherwise the slice outlives it
		b.willHold(region)
	}
	return driver.Host(p, region)
}

func (b *Batch) willHold(region *registry.Region) {
	if last := len(b.regions) - 1; last < 0 || b.regions[last] != region {
		b.regions = append(b.regions, region)
	}
}

// admit counts one more operation and reports whether it can be added.
func (b *Batch) admit(kind Kind, size int, err error) bool {
	if b.count == math.MaxInt32 {
		err = errTooMany
	} else {
		b.count++
	}
	if err != nil && b.invalid == nil {
		b.invalid = &BatchError{Index: int(b.count - 1), Op: kind.String(), Err: err}
	}
	b.totals[kind].Ops++
	b.totals[kind].Bytes += uint64(size)
	return err == nil
}

// Edit locks the batch for the methods that add to it, or reports false if it is running.
func (b *Batch) Edit() bool {
	b.mu.Lock()
	if b.running {
		b.changed = true
		b.mu.Unlock()
		return false
	}
	return true
}

// Edited ends a successful Edit.
func (b *Batch) Edited() { b.mu.Unlock() }

// Reject adds an operation that cannot work.
func (b *Batch) Reject(kind wire.Kind, err error) { b.admit(counterOf(kind), 0, err) }

// Transfer adds a put or a get.
func (b *Batch) Transfer(kind wire.Kind, remote *mr.Remote, l *Local) {
	local, reach, err := b.buffer(l)
	region, offset, accessErr := registry.Locate(remote, b.session.config.Peer, local.Len(), rightFor(kind))
	if err == nil {
		err = accessErr
	}
	if !b.admit(counterOf(kind), local.Len(), err) {
		return
	}
	if n := len(b.pieces); n > 0 {
		last := &b.pieces[n-1]
		if size := last.local.Len(); last.offset+uint64(size) == uint64(offset) && last.local.Addr()+uintptr(size) == local.Addr() &&
			last.region == uint64(region) && last.kind == kind && int(last.gate) == len(b.sends) &&
			last.local.Region == local.Region && local.Addr()+uintptr(local.Len()) <= b.reach {
			last.local = last.local.Slice(0, size+local.Len())
			return
		}
	}
	b.reach = reach
	b.pieces = append(b.pieces, piece{local, uint64(region), uint64(offset), b.count - 1, int32(len(b.sends)), kind})
}

// Send adds a message. It needs no Edit.
func (b *Batch) Send(class wire.Kind, tag uint64, p []byte) {
	if !b.Edit() {
		return
	}
	if local := b.host(p); b.admit(Sends, len(p), nil) {
		b.sends = slices.Grow(b.sends, 1)[:len(b.sends)+1]
		m := &b.sends[len(b.sends)-1] // filled in place: a copy would wait for these very stores
		m.local, m.tag, m.index, m.after, m.waits, m.class = local, tag, b.count-1, int32(len(b.pieces)), 0, class
	}
	b.Edited()
}

// Len returns the number of operations.
func (b *Batch) Len() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return int(b.count)
}

// Reset empties the batch and keeps its storage.
func (b *Batch) Reset() {
	if !b.Edit() {
		return
	}
	defer b.Edited()
	clear(b.pieces)
	clear(b.sends)
	clear(b.regions)
	b.pieces, b.sends, b.regions = b.pieces[:0], b.sends[:0], b.regions[:0]
	b.totals, b.count, b.invalid = [kindsCounted]Counter{}, 0, nil
}

// Start begins the batch. If the caller will not Wait at once, detach makes sure that it goes on meanwhile.
func (b *Batch) Start(detach bool) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.running {
		return ErrBatchRunning
	}
	for i, region := range b.regions {
		if !region.Hold() {
			releaseAll(b.regions[:i])
			return b.blame(region)
		}
	}
	s := b.session
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sendErr != nil {
		releaseAll(b.regions)
		return s.sendErr
	}
	b.running = true
	o := &b.op
	*o = op{wake: o.wake, pieces: b.pieces, sends: b.sends}
	if b.invalid != nil {
		o.fail(int32(b.invalid.Index), b.invalid)
	}
	s.activate(o)
	if len(o.pieces) > 0 {
		s.queuePieces(o, int(b.totals[Puts].Bytes+b.totals[Gets].Bytes))
	}
	if s.advance(o); detach {
		s.push()
		if !s.attended() && !o.done {
			s.bell.Ring()
		} else {
			s.leave()
		}
	}
	return nil
}

func releaseAll(regions []*registry.Region) {
	for _, region := range regions {
		region.Release()
	}
}

// blame returns the error for the first operation on a region that has been closed.
func (b *Batch) blame(region *registry.Region) error {
	first := BatchError{Index: math.MaxInt32, Err: mr.ErrClosed}
	for _, p := range b.pieces {
		if p.local.Region == region && int(p.index) < first.Index {
			first.Index, first.Op = int(p.index), counterOf(p.kind).String()
		}
	}
	for _, m := range b.sends {
		if m.local.Region == region && int(m.index) < first.Index {
			first.Index, first.Op = int(m.index), Sends.String()
		}
	}
	if first.Op == "" { // only operations that are invalid anyway use it
		return b.invalid
	}
	return &first
}

// Wait returns once the batch has ended, and stops it if ctx ends first.
func (b *Batch) Wait(ctx context.Context) error {
	b.mu.Lock()
	running, waiting := b.running, b.waiting
	b.waiting = running
	b.mu.Unlock()
	switch {
	case !running:
		return errNotStarted
	case waiting:
		return fmt.Errorf("another goroutine is waiting: %w", ErrBatchRunning)
	}

	s, o := b.session, &b.op
	s.mu.Lock()
	s.run(ctx, o)
	err := b.outcome()
	s.stats.countBatch(&b.totals, err)
	s.mu.Unlock()

	b.mu.Lock()
	defer b.mu.Unlock()
	releaseAll(b.regions)
	if err == nil && b.changed {
		err = errChanged
	}
	b.running, b.waiting, b.changed = false, false, false
	return err
}

func (b *Batch) outcome() error {
	o := &b.op
	if o.err == nil {
		return nil
	}
	for i := range b.sends { // withdrawn segments leave their counts behind
		b.sends[i].waits = 0
	}
	if o.failedAt != wholeOp {
		for _, p := range b.pieces {
			if p.index == o.failedAt {
				return &BatchError{Index: int(p.index), Op: counterOf(p.kind).String(), Err: o.err}
			}
		}
	}
	return o.err
}
