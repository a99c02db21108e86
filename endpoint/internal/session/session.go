// Package session is the protocol: one connection's messages, one-sided operations,
// flow control, liveness and close, over any [driver.Link].
//
// One mutex guards a whole session, and every call into the link is made under it.
// So when the session ends, nothing can still be using what is freed.
//
// A call that cannot finish at once becomes an op (op.go) and its goroutine polls the link
// for everybody (progress.go, poll.go). Outgoing records are packed into frames (output.go), and
// incoming ones are dispatched (input.go) to the code for messages (send.go, recv.go,
// arrival.go, offer.go, credit.go) or for one-sided work (transfer.go and native.go at the
// initiator, serve.go at the target, payload.go for the bytes of both).
package session

import (
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/weft/weft/endpoint/internal/bell"
	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/endpoint/internal/polite"
	"github.com/weft/weft/internal/registry"
)

// The causes that package endpoint exports.
var (
	ErrPeerLost   = errors.New("peer lost")
	ErrPeerClosed = fmt.Errorf("%w: it closed the connection", ErrPeerLost)
	ErrUnmatched  = errors.New("the peer is held up by messages that nobody receives")
)

// Config is what a session is made from.
type Config struct {
	Link driver.Link
	// Control is the handshake's connection, whose end means that the peer's process is gone.
	// It is nil if the link has adopted it.
	Control     net.Conn
	Table       *registry.Table
	Peer        registry.Owner
	PeerTimeout time.Duration
	// Heartbeat is the longest that this side stays silent.
	Heartbeat time.Duration
	// EarlyBytes bounds the messages stored while a receiver waits for a later one.
	EarlyBytes int
	// Ended is called once, after the link has been closed, with nil for an orderly close.
	Ended func(cause error)
}

// A Session is one side of a connection. Its methods are safe from any goroutine.
type Session struct {
	mu     polite.Mutex
	config Config
	link   driver.Link // nil once the session has ended
	limits driver.Limits
	bell   *bell.Bell
	tasks  sync.WaitGroup

	sendErr error // why nothing more can be started
	recvErr error // why no more messages will arrive

	ops ops
	progress
	output
	input
	sender
	receiver
	credit
	offers
	initiator
	native
	target
	payloads
	closer
	liveness
	stats             Stats
	bytesOut, bytesIn uint64 // through the link
}

// New takes over the link and the control connection, even if it fails. Nothing
// happens on them until Start.
func New(config Config) (*Session, error) {
	s := &Session{config: config, link: config.Link, limits: config.Link.Limits()}
	var err error
	if s.bell, err = bell.New(); err != nil {
		return nil, errors.Join(err, s.closeChannels())
	}
	s.budget, s.procs = maxSpin, currentProcs()
	s.limit, s.granted = creditWindow, creditWindow
	s.oneSided, s.stats.OneSided = s.link.(driver.OneSided)
	return s, nil
}

// Start begins to serve the peer.
func (s *Session) Start() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ticker = time.AfterFunc(s.config.Heartbeat, s.tick)
	s.bell.Ring()
	s.tasks.Go(s.runBackground)
	if s.config.Control != nil {
		s.tasks.Go(s.watchControl)
	}
}

func (s *Session) closeChannels() error {
	err := s.link.Close()
	if s.config.Control != nil {
		_ = s.config.Control.Close() // it carries no data
	}
	return err
}

func (s *Session) ended() bool { return s.link == nil }

// end stops all work and frees everything but the messages that have arrived. The link
// goes first: after that nothing touches a caller's buffer or a region.
// No frame may be in use.
func (s *Session) end(cause error) {
	if s.ended() {
		return
	}
	s.stats.Rails = slices.Clone(s.railStates())
	for i := range s.stats.Rails {
		s.stats.Rails[i].Up = false
	}
	s.closeErr = s.closeChannels()
	s.link, s.config.Link, s.oneSided = nil, nil, nil
	s.closeStages()
	s.ticker.Stop()
	s.bell.Close()

	s.cause = cause
	if s.sendErr == nil {
		s.sendErr = cause
	}
	if s.recvErr == nil {
		s.recvErr = cause
	}
	s.returnGrants()
	s.dropOffers()
	for o := s.ops.active.first(); o != nil; o = s.ops.active.first() {
		switch {
		case o.stopCause != nil:
			o.abandon(o.stopCause)
		case o.receiving:
			o.abandon(s.exhausted(o.class))
		default:
			o.abandon(s.sendErr)
		}
		s.finish(o)
	}
	s.finish(&s.closeOp)
	s.output, s.input, s.initiator, s.native, s.payloads = output{}, input{}, initiator{}, native{}, payloads{}
	s.arrival = arrival{}
}

// lose ends the session because of something that the peer or the path did.
func (s *Session) lose(why error) {
	if errors.Is(why, io.EOF) { // must not be taken for an orderly end
		why = errors.New("it went away without closing the connection")
	}
	s.end(fmt.Errorf("%w: %w", ErrPeerLost, why))
}

func violation(format string, args ...any) error {
	return fmt.Errorf("it broke the protocol: "+format, args...)
}
