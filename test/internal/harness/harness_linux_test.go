package harness

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestMain(m *testing.M) { Main(m.Run) }

func TestHarness(t *testing.T) { OnHost(t, pairWorks, leaksAreSeen, failuresComeBack) }

func TestRDMAHarness(t *testing.T) { OnCards(t, pairWorks) }

func pairWorks(t *Test) {
	conn, peer := t.Pair(Config{})
	require.Equal(t, t.Transport, conn.Path().Transport)
	t.Works(peer)
}

var listHeld = NewFunc(func(*Side, None) string { return fmt.Sprint(held()) })

func leaksAreSeen(t *Test) {
	_, peer := t.Pair(Config{})
	want := map[string][]string{"socket": {"socket:["}, "ofi/tcp": {"native handles"}, Datagrams: {"native handles"}, "shm": {"mapping", "socket:["}}
	for _, kind := range append(want[t.Transport], "goroutine ", "descriptor ") {
		require.Contains(t, listHeld.On(peer, None{}), kind)
	}
}

var failing = NewStep(func(s *Side) { require.NoError(s, os.ErrExist) })

func failuresComeBack(t *Test) {
	err := t.attempt(func(s *Side) { failing.On(s.Spawn(Process{}), None{}) })
	require.ErrorContains(t, err, os.ErrExist.Error())
	require.ErrorContains(t, t.attempt(func(s *Side) { Seed(1).Check(s, Seed(2).Bytes(8)) }), "wrong bytes")
}
