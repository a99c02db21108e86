package ofishm

import (
	"context"
	"encoding/binary"
	"fmt"
	"os"

	"github.com/weft/weft/endpoint/internal/bell"
	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/internal/unwind"
	"github.com/weft/weft/ofi"
)

// sizeField starts each message. The frame follows it if it fits, and else lies in its slot.
const sizeField = 4

type link struct {
	mine, theirs files
	resources    unwind.Stack
	port         port
	in, out      window
	bell         *bell.Bell
	err          error

	// Frames going out, counted from the start.
	committed, injected, freed uint64
	sizes                      [slots]int
	refused                    bool

	// Frames coming in.
	arrived, released, reposted uint64
	lengths                     [slots]int // of their messages
	completions                 [slots]ofi.Completion
	asleep                      bool
}

func (l *link) Address() []byte { return nil }

// Connect exchanges a first frame, behind which the provider introduces its endpoints to each other.
func (l *link) Connect(ctx context.Context, _ []byte) (_ driver.Link, err error) {
	defer l.resources.CloseIf(&err)
	if err := l.out.open(l.theirs, &l.resources); err != nil {
		return nil, err
	}
	if l.port.peer, err = l.port.peers.Insert(address(l.theirs)); err != nil {
		return nil, err
	}
	// Insert succeeds without the file of a peer that has just given up, and its greeting would then crash the provider.
	if _, err := os.Stat(l.theirs.provider()); err != nil {
		return nil, err
	}
	l.Commit(len(l.Reserve(1)[:1]), driver.Buffer{})
	err = driver.Retry(ctx, func() (bool, error) {
		if l.in.enter() {
			l.reap()
		}
		return l.Flush() && l.Next() != nil, l.err
	})
	if err != nil {
		return nil, err
	}
	l.Release(driver.Buffer{})
	return l, l.removeFiles()
}

// removeFiles is safe once the peer's first frame has come, and after a failure.
func (l *link) removeFiles() (err error) {
	l.mine.remove()
	if l.in.lock != nil {
		err, l.in.lock = l.in.lock.Close(), nil
	}
	return err
}

func (l *link) Limits() driver.Limits { return driver.Limits{Frame: slotSize, Window: 2 << 20} }

func (l *link) full() bool {
	if l.committed-l.freed >= slots {
		l.freed = l.out.released.Load()
	}
	return l.committed-l.freed >= slots
}

func (l *link) Reserve(int) []byte {
	if l.refused = l.full(); l.refused {
		return nil
	}
	return l.out.slot(l.committed)
}

// Commit sends at once, so that the peer copies one frame out while the next is copied in.
func (l *link) Commit(size int, _ driver.Buffer) {
	l.sizes[l.committed%slots] = size
	l.committed++
	l.Flush()
}

func (l *link) Flush() bool {
	if l.injected == l.committed {
		return true
	}
	if l.err != nil || !l.out.enter() {
		return false
	}
	before := l.injected
	for ; l.injected < l.committed; l.injected++ {
		size := l.sizes[l.injected%slots]
		message := binary.LittleEndian.AppendUint32(l.port.outgoing(), uint32(size))
		if sizeField+size <= messageSize {
			message = append(message, l.out.slot(l.injected)[:size]...)
		}
		if err := l.port.send(message); err != nil {
			if err != ofi.ErrAgain {
				l.err = err
			}
			break
		}
	}
	if l.out.leave(l.injected - before) {
		l.out.guard.And(^uint64(guardAsleep))
		l.out.wake()
	}
	return l.injected == l.committed
}

func (l *link) Poll() driver.Status {
	if l.asleep {
		l.asleep = false
		l.in.guard.And(^uint64(guardAsleep))
	}
	moved := l.injected != l.committed && l.Flush()
	if l.refused && !l.full() {
		l.refused, moved = false, true
	}
	if l.announced(l.in.guard.Load()) && l.in.enter() {
		l.reap()
	}
	return driver.Status{Err: l.err, Moved: moved || l.arrived != l.released}
}

// announced reports whether the guard is free and counts frames that have not been reaped.
func (l *link) announced(guard uint64) bool {
	return guard&guardHeld == 0 && guard/guardFrame != l.arrived
}

// reap takes messages from the provider, and gives up the guard, which the caller holds.
func (l *link) reap() {
	for ; l.reposted < l.released&^(slots-1) && l.err == nil; l.reposted++ {
		l.err = l.port.receive(l.reposted + receives)
	}
	n, err := l.port.queue.Poll(l.completions[:slots-(l.arrived-l.released)])
	l.in.leave(0)
	l.unblockPeer()
	for i := 0; i < n && err == nil; i++ {
		if err = l.completions[i].Err; err == nil {
			l.lengths[l.arrived%slots] = l.completions[i].Len
			l.arrived++
		}
	}
	if l.err == nil {
		l.err = err
	}
}

func (l *link) unblockPeer() {
	if l.in.blocked.Load() {
		l.in.blocked.Store(false)
		l.out.wake()
	}
}

func (l *link) Next() []byte {
	if l.released == l.arrived {
		return nil
	}
	message := l.port.buffer(l.released)
	switch size, length := int(binary.LittleEndian.Uint32(message)), l.lengths[l.released%slots]; {
	case size > 0 && length == sizeField+size:
		return message[sizeField:length]
	case size > 0 && size <= slotSize && length == sizeField:
		return l.in.slot(l.released)[:size]
	default:
		l.err = fmt.Errorf("the peer announced a frame of %d bytes in a message of %d", size, length)
		return nil
	}
}

func (l *link) Release(driver.Buffer) {
	// A store costs a lone small frame a good part of its time, and the sender has slots to spare.
	if l.released++; l.released%(slots/4) == 0 {
		l.in.released.Store(l.released)
		l.unblockPeer()
	}
}

func (l *link) Arm(b *bell.Bell) bool {
	l.in.drainFIFO()
	if l.refused || l.injected != l.committed {
		l.out.blocked.Store(true)
		if l.refused && !l.full() || l.injected != l.committed && l.out.guard.Load()&guardHeld == 0 {
			return false
		}
	}
	l.asleep = true
	if l.announced(l.in.guard.Or(guardAsleep)) || l.arrived != l.released || l.err != nil {
		return false
	}
	l.bell, l.err = b, b.Watch(l.in.fifo, bell.Readable)
	return l.err == nil
}

func (l *link) Rest() {}

func (l *link) Close() error {
	if l.bell != nil {
		l.bell.Forget(l.in.fifo)
	}
	return l.resources.Close()
}
