package progress

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/endpoint/internal/protocol"
	"github.com/weft/weft/endpoint/internal/rail"
)

// Flows is how a connection gets further links to its peer.
type Flows struct {
	Device driver.Device
	// Setup has the secret from which each link's own is derived.
	Setup driver.Setup
	// Max is how many this side may ask for: from 1 to protocol.MaxFlows.
	Max int
}

// A flowHost is a connection as its flows see it.
type flowHost struct {
	Flows
	conn       *Conn
	connecting sync.WaitGroup
	review     *time.Timer
	reviewSet  instant
}

func (h *flowHost) MaxFlows() int { return h.Max }

func (*flowHost) NewStripes() protocol.Stripes { return rail.NewSpread() }

func (h *flowHost) InTurn(f func()) {
	c := h.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	f()
	c.disarm()
	c.settle()
}

func (h *flowHost) ReviewAfter(d time.Duration) {
	h.reviewSet = h.conn.engine.now()
	setTimer(&h.review, d, h, (*flowHost).reviewNow)
}

func (h *flowHost) reviewNow() {
	c := h.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	c.proto.ReviewFlows(c.engine.now() - h.reviewSet)
}

func (h *flowHost) ConnectFlow(own bool, number uint64, done func(driver.Link)) func() {
	setup := h.Setup
	setup.Secret = setup.Secret.Derive(fmt.Sprintf("flow %d, the dialer's: %t", number, own == setup.Dialer))
	wanted, cancel := context.WithCancel(context.Background())
	h.connecting.Go(func() {
		defer cancel()
		link := h.connect(wanted, setup)
		h.InTurn(func() {
			if wanted.Err() == nil {
				done(link)
			} else if link != nil {
				_ = link.Close() // it has carried nothing
			}
		})
	})
	return cancel
}

// connect returns nil if it fails. The connection then goes on with the links that it has.
func (h *flowHost) connect(ctx context.Context, setup driver.Setup) driver.Link {
	ctx, cancel := context.WithTimeout(ctx, h.conn.engine.config.PeerTimeout)
	defer cancel()
	half, err := h.Device.Prepare(setup)
	if err != nil {
		return nil
	}
	link, err := driver.Connect(ctx, half, nil, setup)
	if err != nil {
		return nil
	}
	return link
}

// stop follows the end of the connection, which has cancelled what was connecting.
func (h *flowHost) stop() {
	if h == nil {
		return
	}
	h.connecting.Wait()
	h.InTurn(func() {
		if h.review != nil {
			h.review.Stop()
		}
	})
}
