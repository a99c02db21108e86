package card

import (
	"github.com/weft/weft/endpoint/internal/driver"
)

const putGet = driver.Put | driver.Get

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
	hidden := false
	for i := range transfers {
		t := &transfers[i]
		lease, ok := l.lease(t.Local)
		if !ok {
			l.results = append(l.results, driver.Result{ID: t.ID, Declined: true})
			l.status.Moved = true
			continue
		}
		op, job := driver.Read, jobRead
		if t.Put {
			op, job = driver.Write, jobWrite
		}
		if hidden = t.Put && l.needsFlush; hidden {
			job = jobHiddenWrite
		}
		l.queueRequest(at(lease.request(op), t.Keys[0], t.Offset), work{lease: lease, id: t.ID, job: job})
	}
	if hidden {
		l.queueRequest(at(l.area.request(driver.Read, wordAt, wordSize), l.flush, 0), work{job: jobFlush})
	}
	l.Flush()
	return len(transfers)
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
