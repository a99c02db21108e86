package rails

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/internal/rdmatest"
	"github.com/weft/weft/test/internal/harness"
)

func TestLinks(t *testing.T) {
	harness.On(t, harness.Only("ofi/tcp", harness.Datagrams, "socket"), eachLinkFailsInTurn, allLinksFail)
}

func TestRDMATwoCards(t *testing.T) {
	if os.Getenv("WEFT_RDMA_ADDR2") == "" {
		t.Skip("needs a second RDMA device, at WEFT_RDMA_ADDR2")
	}
	harness.OnCards(t, bothCardsCarryTransfers)
}

var scratchSubnets = 128

func TestRDMACardsFail(t *testing.T) {
	rdmatest.NeedGuest(t)
	for _, transport := range harness.CardTransports() {
		t.Run(transport, func(t *testing.T) {
			s := harness.Begin(t, transport)
			// Once Soft-RoCE has tried to send a connection manager's message on a link that is
			// down, it sends none again, not even for rping. Only verbs connects without one.
			plan := outages{Recover: transport == "verbs"}
			var config harness.Config
			for range 2 {
				scratchSubnets++
				addr := fmt.Sprintf("198.19.%d.1", scratchSubnets)
				plan.Links = append(plan.Links, rdmatest.NewScratch(t, addr+"/24").Interface)
				config.Devices = append(config.Devices, addr)
			}
			// libfabric finds only the devices that were there when it was loaded.
			dialer, listener := s.Spawn(harness.Process{Fresh: true}), s.Spawn(harness.Process{Fresh: true})
			dialer.Open(config)
			listener.Open(config)
			dialer.Dial(listenOn.On(listener, config.Devices[0]))
			listener.Accept()
			plan.play(dialer, listener)
		})
	}
}

var listenOn = harness.NewFunc(func(s *harness.Side, host string) string {
	s.Host = host
	return s.Listen()
})

func rail(s *harness.Side, i int) endpoint.Rail { return s.Conn.Path().Rails[i] }

// awaitUse returns once each rail has carried more than heartbeats could account for.
func awaitUse(s *harness.Side) {
	require.Len(s, s.Conn.Path().Rails, 2)
	for i, before := range s.Conn.Path().Rails {
		enough := uint64(pieceSize / 2)
		s.Eventually(before.Device.Name+" carries data", func() bool {
			now := rail(s, i)
			return now.Up && now.Sent > before.Sent+enough && now.Received > before.Received+enough
		})
	}
}

// outages take each link down in turn under load, starting with the one that carried the handshake.
type outages struct {
	Links   []string // by rail
	Recover bool     // otherwise the first stays down, and the test ends there
	Target  target
}

func (o outages) play(dialer, listener *harness.Peer) {
	o.Target = newTarget(listener)
	served := serve.Start(listener, o.Target)
	suffer.On(dialer, o)
	served()
}

var suffer = harness.NewProc(func(s *harness.Side, o outages) {
	underLoad(s, o.Target, func(s *harness.Side, progress func()) {
		awaitUse(s)
		for i, link := range o.Links {
			run(s, "ip link set %s down", link)
			s.Eventually(link+" is seen to be down", func() bool { return !rail(s, i).Up })
			require.NotEmpty(s, rail(s, i).Reason)
			if progress(); !o.Recover {
				return
			}
			run(s, "ip link set %s up", link)
			awaitUse(s)
		}
		progress()
	})
})

func eachLinkFailsInTurn(t *harness.Test) {
	outages{Links: []string{linkName(0), linkName(1)}, Recover: true}.play(connect(t.T, t.Side, harness.Config{}, 400, 400))
}

var loseAll = harness.NewProc(func(s *harness.Side, at target) {
	for i := range 2 {
		run(s, "ip link set %s down", linkName(i))
	}
	require.ErrorIs(s, s.Conn.Put(s.Ctx, at.Bulk, make([]byte, pieceSize)), endpoint.ErrPeerLost)
})

func allLinksFail(t *harness.Test) {
	dialer, listener := connect(t.T, t.Side, harness.Impatient, 400, 400)
	loseAll.On(dialer, newTarget(listener))
}

func bothCardsCarryTransfers(t *harness.Test) {
	// A listener that is bound to one address opens a port on another only if that is named.
	conn, listener := t.Pair(harness.Config{Devices: []string{os.Getenv("WEFT_RDMA_ADDR"), os.Getenv("WEFT_RDMA_ADDR2")}})
	require.True(t, conn.Path().RDMA)
	at := newTarget(listener)
	served := serve.Start(listener, at)
	underLoad(t.Side, at, func(s *harness.Side, progress func()) {
		awaitUse(s)
		progress()
	})
	served()
}
