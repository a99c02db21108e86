package card

import (
	"github.com/weft/weft/endpoint/internal/driver"
)

const putGet = driver.Put | driver.Get

// maxCopiedRead is the largest read whose bytes mlx5 may deliver inside the completion. Its
// library then copies them with the CPU, which cannot write to a GPU's address.
const maxCopiedRead = 64

// A oneSidedLink is a link between two cards that can both write and read.
type oneSidedLink struct {
	*link
	exposer
	flush      driver.RemoteKey
	needsFlush bool
}

func (*oneSidedLink) Native() driver.Ops { return putGet }

func (l *oneSidedLink) Transfer(transfers []driver.Transfer) int {
	if l.broken() {
		return 0
	}
	// A quarter of the queue is left to frames and to the flush read.
	transfers = transfers[:min(len(transfers), max(l.out.depth*3/4-l.out.work.Len(), 0))]
	var hidden *driver.Transfer // the last write, if no read has followed it
	for i := range transfers {
		t := &transfers[i]
		lease, ok := l.leaseFor(t)
		if !ok {
			l.results = append(l.results, driver.Result{ID: t.ID, Declined: true})
			l.status.Moved = true
			continue
		}
		if hidden != nil && !sameMemory(&hidden.Keys[0], &t.Keys[0]) {
			l.readBehind(hidden)
		}
		op, job := driver.Write, jobWrite
		switch hidden = nil; {
		case !t.Put:
			op, job = driver.Read, jobRead
		case l.needsFlush:
			hidden, job = t, jobHiddenWrite
		case t.Keys[0].OnGPU:
			job = jobGPUWrite
			l.out.confirmations.Push(l.confirmation(t))
		}
		l.queueRequest(at(lease.request(op), t.Keys[0], t.Offset), work{lease: lease, id: t.ID, job: job})
	}
	if hidden != nil {
		l.readBehind(hidden)
	}
	l.Flush()
	return len(transfers)
}

// leaseFor reports false if the card cannot do t.
func (l *oneSidedLink) leaseFor(t *driver.Transfer) (lease, bool) {
	if !t.Put && t.Local.Len() <= maxCopiedRead && t.Local.OnGPU() {
		return lease{}, false
	}
	return l.lease(t.Local)
}

// sameMemory reports whether a read of one region pushes out the writes to the other. The
// peer's bus keeps a read behind a write only if both go to the same device.
func sameMemory(a, b *driver.RemoteKey) bool { return !a.OnGPU && !b.OnGPU || *a == *b }

// readBehind queues a read that makes write visible, and those before it in the same memory.
func (l *oneSidedLink) readBehind(write *driver.Transfer) {
	l.queueRequest(l.confirmation(write), work{job: jobFlush})
}

// confirmation returns a read of the memory that write goes to.
func (l *oneSidedLink) confirmation(write *driver.Transfer) driver.Request {
	if key := write.Keys[0]; key.OnGPU {
		return at(l.area.request(driver.Read, wordAt, 1), key, write.Offset)
	}
	return at(l.area.request(driver.Read, wordAt, wordSize), l.flush, 0)
}

func at(r driver.Request, key driver.RemoteKey, offset uint64) driver.Request {
	r.RemoteAddr, r.RemoteKey = key.Base+offset, key.Key
	return r
}

func (l *oneSidedLink) Finished(results []driver.Result) []driver.Result {
	results = append(results, l.results...)
	l.results = l.results[:0]
	return results
}
