package protocol

import (
	"fmt"
	"time"

	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/endpoint/internal/wire"
)

// liveness finds a silent peer. Nobody speaks unasked: a side that has heard nothing for a while sends
// a Ping, unless the peer has data of its to take, in which case taking it is the answer.
type liveness struct {
	heard     bool // since the last tick
	silence   time.Duration
	unheeded  time.Duration // for which the peer has had a Ping or data, and has not reacted
	pinged    bool
	pongOwed  bool
	meter     driver.Meter // as of the last tick
	backlog   bool         // data was waiting then
	idleSince uint64       // the connection's activity
	rested    bool
}

// Timing is how a tick judges silence.
type Timing struct {
	// Period has passed since the last tick. Time for which this process was itself stopped must not count.
	Period      time.Duration
	PeerTimeout time.Duration
	// PingAfter is the silence after which the peer is asked. It then has three quarters of PeerTimeout to answer.
	PingAfter time.Duration
}

// Suspect reports whether the next tick may give the peer up, so that a poll should come first.
func (c *Conn) Suspect() bool { return c.unheeded > 0 && !c.heard }

// Tick does what takes time.
func (c *Conn) Tick(t Timing) {
	if c.Ended() {
		return
	}
	asked := c.pinged || c.backlog || c.saidBye
	if c.noticeProgress() || c.heard || c.stalled {
		c.heard, c.silence, c.unheeded, c.pinged = false, 0, 0, false
	} else if c.silence += t.Period; asked {
		c.unheeded += t.Period
	}
	if c.silence >= t.PeerTimeout && c.unheeded >= t.PeerTimeout-t.PeerTimeout/4 {
		c.Lose(fmt.Errorf("nothing heard for %v", c.silence))
		return
	}
	if c.silence+t.Period > t.PingAfter && !c.pinged && !c.backlog && !c.saidBye {
		c.pinged = true
		c.record(wire.Ping, wire.Args{c.received})
	}
	c.answerPing()
	c.noticeDeadlock(t.Period, t.PeerTimeout/2)
	if c.leases != nil {
		c.pruneLeases()
	}
	c.restIfIdle()
}

// noticeProgress reports whether, since the last tick, part of a frame has come or the peer has taken
// some of the data that was waiting for it.
func (c *Conn) noticeProgress() bool {
	now := driver.Meter{Sent: c.frames, Delivered: c.framesSent()}
	if metered, ok := c.link.(driver.Metered); ok {
		now = metered.Meter()
	}
	moved := now.Received != c.meter.Received || c.backlog && now.Delivered != c.meter.Delivered
	// A Ping is no data, though it may be all that waits.
	c.meter, c.backlog = now, now.Delivered < now.Sent && (c.backlog || !c.pinged)
	return moved
}

// onPing answers at once only where that cannot discard what its sender wrote next, and then exited.
func (c *Conn) onPing() {
	if c.pongOwed = true; !c.limits.Resets {
		c.answerPing()
	}
}

func (c *Conn) answerPing() {
	if c.pongOwed {
		c.pongOwed = false
		c.record(wire.Pong, wire.Args{c.received})
	}
}

// restIfIdle gives memory back after a tick in which at most a Ping moved.
func (c *Conn) restIfIdle() {
	activity := c.work + c.spent + c.received
	if activity != c.idleSince {
		c.idleSince, c.rested = activity, false
		return
	}
	if c.rested || c.HasOutput() || c.rest != nil || c.loans.Len()+c.settling.Len() > 0 || c.tail.kind != 0 {
		return
	}
	c.rested = true
	c.outbox, c.rubbish = nil, nil
	c.outgoing.Shrink()
	c.puts.Shrink()
	c.gets.Shrink()
	c.inbox.rest()
	for class := range c.waiting {
		c.waiting[class].rest()
	}
	c.closeStages()
	c.link.Rest()
}

// Rested reports whether the connection has been idle for a whole tick.
func (c *Conn) Rested() bool { return c.rested }
