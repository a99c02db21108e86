package rails

import (
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/test/internal/harness"
)

func TestLinks(t *testing.T) {
	harness.On(t, harness.Only("ofi/tcp", "socket"), eachLinkFailsInTurn, allLinksFail)
}

func TestRDMATwoCards(t *testing.T) {
	if os.Getenv("WEFT_RDMA_ADDR2") == "" {
		t.Skip("needs a second RDMA device, at WEFT_RDMA_ADDR2")
	}
	harness.OnCards(t, bothCardsCarryTransfers)
}

// It has the links to itself, so the transports take turns.
func TestRDMAEachCardFailsInTurn(t *testing.T) {
	if !harness.Emulated {
		t.Skip("takes links down, which only the guest allows")
	}
	for _, transport := range harness.CardTransports() {
		t.Run(transport, func(t *testing.T) {
			s := harness.Begin(t, transport)
			_, listener := s.Pair(harness.Config{})
			at := newTarget(listener)
			served := serve.Start(listener, at)
			failInTurn(s, at)
			served()
		})
	}
}

func rail(s *harness.Side, i int) endpoint.Rail { return s.Conn.Path().Rails[i] }

// awaitUse returns once each rail has carried more than heartbeats could account for.
func awaitUse(s *harness.Side) {
	require.Len(s, s.Conn.Path().Rails, 2)
	for i := range 2 {
		before, enough := rail(s, i), uint64(pieceSize/2)
		s.Eventually(linkName(i)+" carries data", func() bool {
			now := rail(s, i)
			return now.Up && now.Sent > before.Sent+enough && now.Received > before.Received+enough
		})
	}
}

// failInTurn starts with the link that carried the handshake.
func failInTurn(s *harness.Side, at target) {
	underLoad(s, at, func(s *harness.Side, progress func()) {
		for i := range 2 {
			awaitUse(s)
			func() {
				run(s, "ip link set %s down", linkName(i))
				defer run(s, "ip link set %s up", linkName(i))
				s.Eventually("a rail is down", func() bool {
					return slices.ContainsFunc(s.Conn.Path().Rails, func(r endpoint.Rail) bool { return !r.Up })
				})
				progress()
			}()
		}
		awaitUse(s)
		progress()
		for i := range 2 {
			require.Positive(s, rail(s, i).Failures)
		}
	})
}

var failingInTurn = harness.NewProc(failInTurn)

func eachLinkFailsInTurn(t *harness.Test) {
	dialer, listener := connect(t.T, t.Side, harness.Config{}, 400, 400)
	at := newTarget(listener)
	served := serve.Start(listener, at)
	failingInTurn.On(dialer, at)
	served()
}

var losingAll = harness.NewProc(func(s *harness.Side, at target) {
	for i := range 2 {
		run(s, "ip link set %s down", linkName(i))
	}
	require.ErrorIs(s, s.Conn.Put(s.Ctx, at.Bulk, make([]byte, pieceSize)), endpoint.ErrPeerLost)
})

func allLinksFail(t *harness.Test) {
	dialer, listener := connect(t.T, t.Side, harness.Impatient, 400, 400)
	losingAll.On(dialer, newTarget(listener))
}

func bothCardsCarryTransfers(t *harness.Test) {
	conn, listener := t.Pair(harness.Config{})
	require.True(t, conn.Path().RDMA)
	at := newTarget(listener)
	served := serve.Start(listener, at)
	underLoad(t.Side, at, func(s *harness.Side, progress func()) {
		awaitUse(s)
		progress()
	})
	served()
}
