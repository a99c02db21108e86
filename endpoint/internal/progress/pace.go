package progress

import (
	"sync/atomic"
	"time"
)

// pace knows whether spinning would pay: it does after a streak of short sleeps, and until it
// has failed. The more often it fails before it has paid, as where the peer needs this very core,
// the longer the streak must be.
//
// Connections update it side by side. A lost update costs a little time, so nothing is locked.
type pace struct {
	maxSpin time.Duration
	streak  atomic.Int32 // of short sleeps
	needed  atomic.Int32
	wins    atomic.Int32 // spins since the last that failed
	leisure atomic.Int32 // rises with each sleep that was long enough for the threads to go idle
	idle    atomic.Bool  // that has reached its top since it was last at zero
	sleptAt atomic.Int64
	last    atomic.Pointer[Conn] // to have been woken
}

const (
	minStreak, maxStreak = 2, 512
	// longSleep is what a long sleep takes off the streak.
	longSleep = 4
	// paidWins save as much as a spin that fails costs.
	paidWins = 8

	idleSleep  = 20 * time.Microsecond
	maxLeisure = 32
)

func (p *pace) init(maxSpin time.Duration) {
	p.maxSpin = maxSpin
	p.needed.Store(minStreak)
	p.leisure.Store(maxLeisure)
	p.idle.Store(true)
}

// hot reports whether to poll c rather than sleep. A link whose polls are system calls must be the only one with work.
func (p *pace) hot(c *Conn) bool {
	return p.streak.Load() >= p.needed.Load() && (c.proto.InMemory() || p.last.Load() == c)
}

func (p *pace) slept(at instant) { p.sleptAt.Store(int64(at)) }

// woke follows a sleep that ended with work for c. Part of it was the time that waking takes, here and at the peer.
func (p *pace) woke(c *Conn, at instant) {
	slept := at - instant(p.sleptAt.Load())
	p.noteLeisure(slept >= idleSleep)
	short := p.maxSpin + p.maxSpin/2
	if p.last.Load() != c {
		p.last.Store(c)
		if short = p.maxSpin / 2; !c.proto.InMemory() {
			short = 0
		}
	}
	// While links in memory have other waiters to run, or are being polled, a spinner would not have been idle.
	busy := c.proto.InMemory() && c.engine.spin.woken.Load()+c.engine.spin.shared.Load() > 0 && short > 0
	if streak := p.streak.Load(); busy || slept < short {
		p.streak.Store(min(streak+1, maxStreak))
	} else if streak != 0 {
		p.streak.Store(max(streak-longSleep, 0))
	}
}

func (p *pace) noteLeisure(more bool) {
	switch leisure := p.leisure.Load(); {
	case more && leisure < maxLeisure:
		p.leisure.Store(leisure + 1)
	case !more && leisure > 0:
		p.leisure.Store(leisure - 1)
	case p.idle.Load() != more:
		p.idle.Store(more)
	}
}

// spins keeps sockets from going to and fro between the netpoller and a spinner.
func (p *pace) spins() {
	if p.leisure.Load() != 0 {
		p.leisure.Store(0)
		p.idle.Store(false)
	}
}

func (p *pace) won() {
	if wins := p.wins.Load(); wins < paidWins {
		p.wins.Store(wins + 1)
	}
}

// failed forgives a spin that follows enough that did not.
func (p *pace) failed() {
	if p.wins.Swap(0) >= paidWins {
		p.needed.Store(minStreak)
		return
	}
	p.streak.Store(0)
	p.needed.Store(min(2*p.needed.Load(), maxStreak))
}

func (p *pace) forget(c *Conn) { p.last.CompareAndSwap(c, nil) }
