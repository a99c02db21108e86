package workload

import (
	"encoding/binary"
	"time"
)

// burstStep sends messages back to back, of which the last carries the time of its Send. The
// goroutine then sleeps, so the server sees how long a message waits with no call behind it.
func (l *messageLane) burstStep() (err error) {
	stamp := l.out.bytes()[:8]
	clear(stamp)
	for left := l.spec.Burst; left > 0 && err == nil; left-- {
		if left == 1 {
			binary.LittleEndian.PutUint64(stamp, uint64(time.Now().UnixNano()))
		}
		err = l.link.send(l.lane, l.out)
	}
	return err
}

// timeBurst notes the delay of the message in the inbox, if it ends a burst. Both ends have the same clock.
func (p *passive) timeBurst() {
	if sent := int64(binary.LittleEndian.Uint64(p.inbox.host)); sent != 0 {
		p.delays.Add(time.Duration(time.Now().UnixNano() - sent))
	}
}
