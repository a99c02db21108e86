package streams

import (
	"encoding/json"
	"log/slog"
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/endpoint"
	h "github.com/weft/weft/test/internal/harness"
)

func TestLogger(t *testing.T) {
	h.OnHost(t, logsPathsAndLosses)
	h.On(t, h.Only("ofi/tcp"), logsFallbacks)
}

type record struct {
	Level, Msg, Peer, Transport, Cause string
	Fallback                           bool
	Rejected                           []endpoint.Rejection
}

// A journal gets one record from each Write.
type journal chan []byte

func (j journal) Write(p []byte) (int, error) {
	j <- append([]byte(nil), p...)
	return len(p), nil
}

func (j journal) next(t *h.Test) (r record) {
	t.Eventually("something is logged", func() bool { return len(j) > 0 })
	require.NoError(t, json.Unmarshal(<-j, &r))
	return r
}

func openLogged(t *h.Test, transports ...string) journal {
	log, config := make(journal, 100), t.Expand(h.Config{Transports: transports})
	config.Logger = slog.New(slog.NewJSONHandler(log, nil))
	t.OpenWith(config)
	return log
}

func logsPathsAndLosses(t *h.Test) {
	log := openLogged(t, t.Transport)
	conn, peer := t.Pair(h.Config{})
	require.Equal(t, record{Level: "INFO", Msg: "weft: connected", Peer: conn.RemoteAddr().String(), Transport: t.Transport}, log.next(t))
	t.Works(peer)
	require.NoError(t, conn.Close())

	conn = t.Connect(peer)
	require.Equal(t, "weft: connected", log.next(t).Msg, "neither work nor Close is logged")
	peer.Kill()
	lost := log.next(t)
	require.NotEmpty(t, lost.Cause)
	require.Equal(t, record{Level: "WARN", Msg: "weft: peer lost", Peer: conn.RemoteAddr().String(), Transport: t.Transport, Cause: lost.Cause}, lost)

	stranger, err := net.Dial("tcp", t.Listen())
	require.NoError(t, err)
	require.NoError(t, stranger.Close())
	refusal := log.next(t)
	require.NotEmpty(t, refusal.Cause)
	require.Equal(t, record{Level: "WARN", Msg: "weft: handshake failed", Peer: stranger.LocalAddr().String(), Cause: refusal.Cause}, refusal)
}

func logsFallbacks(t *h.Test) {
	log := openLogged(t, t.Transport, "socket")
	conn, _ := t.Pair(h.Config{Transports: []string{"socket"}})
	require.Equal(t, record{
		Level: "WARN", Msg: "weft: connected", Peer: conn.RemoteAddr().String(), Transport: "socket", Fallback: true,
		Rejected: []endpoint.Rejection{{Transport: t.Transport, Reason: `the peer offers only ["socket"]`}},
	}, log.next(t))
}
