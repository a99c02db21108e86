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

// An announcement starts each message: the frame's size, and how many frames its sender has reaped,
// in 32 bits each. The frame follows if it fits, and else lies in its slot.
const announcementSize = 8

var little = binary.LittleEndian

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
	// alone means that the peer has reaped every frame, and so keeps out of its queue until the next
	// is counted. That one needs no guard, which saves a request and its reply two cache misses each.
	alone bool

	// Frames coming in.
	arrived, released uint64
	lengths           [slots]int // of their messages
	completions       [slots]ofi.Completion
	asleep            bool
	greeting          bool // the provider has messages of its own to take in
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
	l.greeting = true
	err = driver.Retry(ctx, func() (bool, error) {
		l.Poll()
		return l.Flush() && l.Next() != nil, l.err
	})
	if l.greeting, l.alone = false, false; err != nil {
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
	if l.err != nil {
		return false
	}
	before, held := l.injected, uint64(0)
	if !l.alone {
		held = guardHeld
	}
	for free := l.alone || l.out.enter(); free && l.injected < l.committed; l.injected++ {
		size, message := l.sizes[l.injected%slots], l.out.message(l.injected)
		little.PutUint64(message, l.arrived<<32|uint64(size))
		if announcementSize+size > messageSize {
			size = 0
		}
		if err := l.port.send(message[:announcementSize+size]); err != nil {
			if err != ofi.ErrAgain {
				l.err = err
			}
			break
		}
	}
	l.out.leave(l.injected-before, held)
	l.alone = false
	return l.injected == l.committed
}

func (l *link) Poll() (status driver.Status) {
	if l.asleep {
		l.asleep = false
		l.in.guard.And(^uint64(guardAsleep))
	}
	status.Moved = l.injected != l.committed && l.Flush()
	if l.refused && !l.full() {
		l.refused, status.Moved = false, true
	}
	// Receives are best posted while there is nothing else to do, but every slot must have one before a poll.
	announced := l.announced(l.in.guard.Load()) || l.greeting
	if unposted := l.released + receives - l.port.posted; unposted > 0 && (!announced || unposted >= slots) && l.err == nil {
		l.err = l.port.receive(l.released)
	}
	if announced && l.err == nil {
		var n int
		if l.in.reading.Store(true); l.in.guard.Load()&guardHeld == 0 {
			n, l.err = l.port.queue.Poll(l.completions[:slots-(l.arrived-l.released)])
		}
		l.in.reading.Store(false)
		l.unblockPeer()
		l.reaped(l.completions[:n])
	}
	status.Err, status.Moved = l.err, status.Moved || l.arrived != l.released
	return status
}

// announced reports whether the guard is free and counts frames that have not been reaped.
func (l *link) announced(guard uint64) bool {
	return guard&guardHeld == 0 && guard/guardFrame != l.arrived
}

func (l *link) reaped(completions []ofi.Completion) {
	for i := range completions {
		if err := completions[i].Err; err != nil {
			l.err = err
			return
		}
		l.lengths[l.arrived%slots] = completions[i].Len
		l.alone = little.Uint32(l.port.buffer(l.arrived)[4:]) == uint32(l.committed)
		l.arrived++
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
	switch size, length := int(little.Uint32(message)), l.lengths[l.released%slots]; {
	case size > 0 && length == announcementSize+size:
		return message[announcementSize:length]
	case size > 0 && size <= slotSize && length == announcementSize:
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
		if l.refused && !l.full() || l.injected != l.committed && !l.out.reading.Load() {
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
