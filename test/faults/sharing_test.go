//go:build linux

package faults

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/internal/rdmatest"
	"github.com/weft/weft/test/internal/harness"
)

func TestRDMASharing(t *testing.T) {
	rdmatest.CheckKernelLeaks(t)
	harness.On(t, slices.DeleteFunc(harness.CardTransports(), func(name string) bool { return name != "verbs" }), peersShareACardsQueues)
}

// kernelHoldings are what the kernel says that a process has on the cards.
type kernelHoldings struct{ pinned, completionQueues, completionEntries, receiveQueues, queuePairs int }

func holdingsOf(s *Side, peer *harness.Peer) (h kernelHoldings) {
	number := func(text, label string) int {
		n, err := strconv.Atoi(regexp.MustCompile(label + `\s+(\d+)`).FindStringSubmatch(text)[1])
		require.NoError(s, err)
		return n
	}
	list := func(kind string) []string {
		return slices.DeleteFunc(strings.Split(rdmatest.Run(s, "rdma resource show %s", kind), "\n"), func(line string) bool {
			if !strings.Contains(line, " pid ") {
				return true
			}
			_, err := os.Stat(fmt.Sprintf("/proc/%d/task/%d", peer.Pid(), number(line, " pid"))) // it is the thread that made it
			return err != nil
		})
	}
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", peer.Pid()))
	require.NoError(s, err)
	h.pinned, h.receiveQueues, h.queuePairs = number(string(status), "VmPin:")*kib, len(list("srq")), len(list("qp"))
	for _, line := range list("cq") {
		h.completionQueues++
		h.completionEntries += number(line, "cqe")
	}
	return h
}

func peersShareACardsQueues(t *Test) {
	const peers = 200
	oneRail := Config{Devices: []string{t.Host}, PeerTimeout: patient.PeerTimeout}
	server := t.Spawn(harness.Process{Fresh: true})
	server.Open(oneRail)
	addr := server.Listen()
	server.ServeEchoes(echoSize)
	t.Open(oneRail)
	conns := make([]*endpoint.Conn, peers)
	conns[0] = t.Dial(addr)
	roundTrip(t.Side, conns[0], 0)
	one := holdingsOf(t.Side, server)

	dialAll(t.Side, addr, conns[1:])
	t.Together(peers, func(s *Side, i int) {
		require.Equal(s, t.Transport, conns[i].Path().Transport)
		roundTrip(s, conns[i], Seed(i))
	})
	all := holdingsOf(t.Side, server)
	t.Logf("with one peer %+v, with %d %+v", one, peers, all)
	require.Equal(t, peers*one.queuePairs, all.queuePairs)
	require.LessOrEqual(t, all.pinned-one.pinned, (peers-1)*max(16*kib, 2*os.Getpagesize()))
	require.Equal(t, 1, all.completionQueues)
	require.Equal(t, one.completionEntries, all.completionEntries)
	require.Equal(t, 1, all.receiveQueues)
}
