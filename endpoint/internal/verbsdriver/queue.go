package verbsdriver

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"sync/atomic"

	"github.com/weft/weft/endpoint/internal/cardkit"
	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/endpoint/internal/waker"
	"github.com/weft/weft/internal/unwind"
	"github.com/weft/weft/mr"
	"github.com/weft/weft/verbs"
)

// receiveID is the ID of every receive. That of any other request is its piece's number.
const receiveID = math.MaxUint64

// inlineSizes are tried in turn, since devices do not publish their limit. With its headers
// the first fills four of mlx5's 64-byte queue blocks.
var inlineSizes = []int{220, 96, 32, 0}

// A joiner is one way to connect two queue pairs.
type joiner interface {
	address() []byte
	// join returns a description of the peer for error messages.
	join(ctx context.Context, peer []byte) (string, error)
	// leave releases what join needed. It is idempotent.
	leave() error
}

type queue struct {
	resources unwind.Stack
	device    *device
	port      verbs.PortInfo
	gid       verbs.GIDEntry
	settings
	cq     *verbs.CQ
	qp     *verbs.QP
	joiner joiner
	peer   string
	limits driver.QueueLimits
	inline uint32
	watch  cardkit.Watch

	window      *cardkit.Window
	signalEvery int
	chain       []verbs.SendRequest
	receives    []verbs.RecvRequest
	completions [32]verbs.Completion
	sizes       []int // of the receives that Poll has not yet reported

	err      error
	stranded atomic.Pointer[error] // set by the device's goroutine
}

func (c *card) NewQueue(setup driver.Setup, depth driver.Depth) (_ driver.Queue, err error) {
	if c, err = c.revived(setup.Peer); err != nil {
		return nil, err
	}
	d := c.device
	q := &queue{device: d, peer: "its peer"}
	defer q.resources.CloseIf(&err)
	if err := d.enrol(q, c.port, c.gid); err != nil {
		return nil, err
	}
	most := min(d.info.MaxQueueDepth, d.info.MaxCQDepth/2)
	depth = driver.Depth{Transmit: min(max(depth.Transmit, 1), most), Receive: min(max(depth.Receive, 1), most)}
	if q.cq, err = d.native.NewCQ(depth.Transmit + depth.Receive); q.resources.Keep(q.cq, err) != nil {
		return nil, err
	}
	for _, inline := range inlineSizes {
		q.qp, err = d.pd.NewQP(verbs.QPConfig{SendCQ: q.cq, Port: c.port, PartitionIndex: q.partition.index, SendDepth: depth.Transmit, RecvDepth: depth.Receive, Inline: inline})
		if err == nil { // some devices grant less instead of refusing
			q.inline = uint32(min(inline, q.qp.Config().Inline))
			break
		}
	}
	if q.resources.Keep(q.qp, err) != nil {
		return nil, err
	}
	if c.managed {
		q.joiner, err = newManaged(q, setup, c.info.Addr.Addr())
	} else {
		q.joiner, err = newDirect(q, setup)
	}
	if err != nil {
		return nil, err
	}

	// An acknowledgement says that the peer's card has a write, not that its memory has.
	q.limits = driver.QueueLimits{Depth: depth, MaxSend: int(min(q.port.MaxMessage, math.MaxInt32)), WriteNeedsRead: true}
	q.window, q.signalEvery = cardkit.NewWindow(depth.Transmit, q.port.MaxMessage), max(depth.Transmit/4, 1)
	q.chain, q.receives = make([]verbs.SendRequest, depth.Transmit), make([]verbs.RecvRequest, 0, depth.Receive)
	q.sizes, q.watch.FDs = make([]int, 0, depth.Receive), []int{q.cq.FD()}
	return q, nil
}

func (q *queue) Limits() driver.QueueLimits { return q.limits }

func (q *queue) Registrar() mr.Registrar { return q.device.registrar }

func (q *queue) Address() []byte { return q.joiner.address() }

func (q *queue) Connect(ctx context.Context, address []byte) (err error) {
	if q.err == nil {
		q.peer, err = q.joiner.join(ctx, address)
		q.fail(err)
	}
	return q.err
}

// fail keeps the first cause. It names both ends, since a bad choice of either looks like silence.
func (q *queue) fail(err error) {
	if err != nil && q.err == nil {
		q.err = fmt.Errorf("from %v with MTU %d to %s: %w", q.gid, q.path.MaxMTU, q.peer, err)
	}
}

func (q *queue) strand(err error) {
	if q.stranded.CompareAndSwap(nil, &err) {
		q.watch.Wake()
	}
}

func (q *queue) Receive(buffers []driver.Request) error {
	if q.err != nil {
		return q.err
	}
	q.receives = q.receives[:0]
	for i := range buffers {
		q.receives = append(q.receives, verbs.RecvRequest{ID: receiveID, Local: local(&buffers[i])})
	}
	_, err := q.qp.PostRecv(q.receives)
	q.refused(err)
	return q.err
}

// refused fails the queue if a post gave an error. cxgb4 refuses every post once the connection
// has ended, and then the completions hold the cause and the last messages.
func (q *queue) refused(err error) {
	if err != nil {
		q.reap()
		q.fail(err)
	}
}

func local(r *driver.Request) verbs.Buffer {
	return verbs.Buffer{Addr: uint64(r.Addr), Len: r.Len, Key: uint32(r.LocalKey)}
}

func (q *queue) Post(requests []driver.Request) (int, error) {
	if q.err != nil {
		return 0, q.err
	}
	n := q.window.Add(requests)
	q.flush()
	return n, q.err
}

var opcodes = [...]verbs.Opcode{driver.Send: verbs.Send, driver.Write: verbs.Write, driver.Read: verbs.Read}

// flush posts the waiting pieces as one chain. Its last is signalled so that all of it
// finishes, and a few others so that a long chain makes room before it has run dry.
func (q *queue) flush() {
	first, end := q.window.Waiting()
	if first == end {
		return
	}
	chain, untilSignal := q.chain[:end-first], q.signalEvery
	for i := range chain {
		id := first + uint64(i)
		piece, r := q.window.Piece(id), &chain[i]
		r.ID, r.Op, r.Local, r.Flags = id, opcodes[piece.Op], local(piece), 0
		r.Remote.Addr, r.Remote.Key = piece.RemoteAddr, uint32(piece.RemoteKey)
		if piece.Len <= q.inline && piece.Op != driver.Read && !piece.OnGPU {
			r.Flags = verbs.Inline
		}
		if untilSignal--; untilSignal == 0 || i == len(chain)-1 {
			r.Flags, untilSignal = r.Flags|verbs.Signal, q.signalEvery
		}
	}
	n, err := q.qp.PostSend(chain)
	q.window.Posted(n)
	q.refused(err)
}

func (q *queue) Poll(sizes []int) (finished int, received []int, err error) {
	if q.err == nil {
		q.reap()
	}
	if finished, err = q.window.Retire(), q.err; err == nil {
		q.flush() // the next Poll has its error, behind what that reaps
	}
	sizes, q.sizes = append(sizes, q.sizes...), q.sizes[:0]
	return finished, sizes, err
}

// reap empties the completion queue, and reports whether that gives Poll something to say.
func (q *queue) reap() bool {
	stranded := q.stranded.Load() // first, so that what had arrived by then is still delivered
	var cause error
	for {
		n, err := q.cq.Poll(q.completions[:])
		for i := range n {
			switch c := &q.completions[i]; {
			case c.Status == verbs.Success && c.ID == receiveID:
				q.sizes = append(q.sizes, int(c.Len))
			case c.Status == verbs.Success:
				q.window.DoneBefore(c.ID + 1)
			case cause == nil || cause == verbs.Flushed: // receives may be flushed ahead of the culprit
				cause = c.Status
				if c.ID != receiveID && refusedInTurn(c.Status) {
					q.window.DoneBefore(c.ID)
				}
			}
		}
		if n < len(q.completions) {
			if stranded != nil {
				q.fail(*stranded)
			}
			q.fail(errors.Join(cause, err))
			return q.err != nil || len(q.sizes) > 0 || q.window.Ready()
		}
	}
}

// refusedInTurn reports whether the peer refused a request, and so had carried out those
// before it. After any other failure nothing is known of the unsignalled ones.
func refusedInTurn(status verbs.Status) bool {
	return status == verbs.RemoteAccessError || status == verbs.RemoteInvalidRequest
}

func (q *queue) Arm(b *waker.Waker) bool {
	if q.err == nil {
		q.fail(q.cq.Arm())
	}
	if q.err == nil {
		q.fail(q.watch.Arm(b))
	}
	return q.err == nil && !q.reap()
}

// Halt destroys the queue pair. Failing it would not do: on Soft-RoCE a packet that is being
// copied at that moment still lands.
func (q *queue) Halt() {
	q.fail(net.ErrClosed)
	q.watch.Forget()
	if err := errors.Join(q.joiner.leave(), q.qp.Close()); err != nil {
		q.resources.Push(func() error { return err })
	}
}

func (q *queue) Close() error {
	q.Halt()
	return q.resources.Close()
}
