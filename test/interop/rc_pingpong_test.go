package interop

import (
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/rdmatest"
	"github.com/weft/weft/verbs"
)

// ibv_rc_pingpong swaps addresses as text over TCP, and then bounces one buffer. With -c
// the client marks each page with a zero in its first byte, and the server checks the marks.
const (
	pingpongRounds = 50
	pingpongPage   = 4096
	pingpongSize   = 3 * pingpongPage
	pingpongPeer   = "%04x:%06x:%06x:%032x\x00" // LID, queue pair, PSN and GID
	pingpongFiller = 0x7b
)

func (e *verbsEnd) startPingpong(port int, server ...string) func() string {
	return e.start("ibv_rc_pingpong", append([]string{
		"-d", e.at.Device.Name, "-i", strconv.Itoa(e.at.Port.Number), "-g", strconv.Itoa(e.at.GID.Index),
		"-m", strconv.Itoa(e.at.Port.MTU), "-p", strconv.Itoa(port),
		"-n", strconv.Itoa(pingpongRounds), "-s", strconv.Itoa(pingpongSize), "-e", "-c",
	}, server...)...)
}

func (e *verbsEnd) writePeer(socket net.Conn) {
	own, err := e.qp.Peer(e.at.GID)
	require.NoError(e.t, err)
	_, err = fmt.Fprintf(socket, pingpongPeer, own.LID, own.QP, own.PSN, own.GID[:])
	require.NoError(e.t, err)
}

func (e *verbsEnd) readPeerAndConnect(socket net.Conn) {
	text := make([]byte, len(fmt.Sprintf(pingpongPeer, 0, 0, 0, 0)))
	_, err := io.ReadFull(socket, text)
	require.NoError(e.t, err)
	var peer verbs.Peer
	var gid string
	_, err = fmt.Sscanf(string(text), "%x:%x:%x:%32s", &peer.LID, &peer.QP, &peer.PSN, &gid)
	require.NoError(e.t, err)
	_, err = hex.Decode(peer.GID[:], []byte(gid))
	require.NoError(e.t, err)
	require.NoError(e.t, e.qp.Connect(peer, verbs.Path{Source: e.at.GID}))
}

func markPages(p []byte, filler byte) []byte {
	for i := range p {
		p[i] = filler
		if i%pingpongPage == 0 {
			p[i] = 0
		}
	}
	return p
}

func TestRDMAServeRCPingpong(t *testing.T) {
	e := newVerbsEnd(t)
	in, out := e.register(pingpongSize), e.register(pingpongSize)
	listener := rdmatest.Own(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))(t)
	deadline, _ := e.ctx.Deadline()
	require.NoError(t, listener.SetDeadline(deadline))
	finish := e.startPingpong(listener.Addr().(*net.TCPAddr).Port, "127.0.0.1")
	socket := rdmatest.Own(listener.Accept())(t)
	e.expect(in)
	e.readPeerAndConnect(socket)
	e.writePeer(socket)

	// The client sends from the buffer that it received into, so each reply comes back.
	want := markPages(out.Bytes(), pingpongFiller)
	for round := range pingpongRounds {
		require.Equal(t, pingpongSize, e.await(e.landed))
		require.Equal(t, want, in.Bytes())
		markPages(want, byte(round))
		e.expect(in)
		if round < pingpongRounds-1 {
			e.do(verbs.SendRequest{Op: verbs.Send, Local: all(out)})
		}
	}
	// The client may leave before its device has acknowledged the last message.
	_, err := e.qp.PostSend([]verbs.SendRequest{{Op: verbs.Send, Local: all(out)}})
	require.NoError(t, err)
	require.Contains(t, finish(), fmt.Sprintf("%d iters in", pingpongRounds))
}

func TestRDMACallRCPingpong(t *testing.T) {
	rdmatest.NeedGuest(t) // its server listens on every address
	const port = 18515
	e := newVerbsEnd(t)
	in, out := e.register(pingpongSize), e.register(pingpongSize)
	finish := e.startPingpong(port)
	var socket net.Conn
	e.retry(func() (err error) {
		socket, err = net.Dial("tcp", "127.0.0.1:"+strconv.Itoa(port))
		return err
	})
	rdmatest.Own(socket, nil)(t)
	e.writePeer(socket)
	e.readPeerAndConnect(socket)
	_, err := io.WriteString(socket, "done\x00")
	require.NoError(t, err)

	for round := range pingpongRounds {
		want := markPages(out.Bytes(), byte(round))
		e.expect(in)
		e.do(verbs.SendRequest{Op: verbs.Send, Local: all(out)})
		require.Equal(t, pingpongSize, e.await(e.landed))
		require.Equal(t, want, in.Bytes())
	}
	printed := finish()
	require.Contains(t, printed, fmt.Sprintf("%d iters in", pingpongRounds))
	require.NotContains(t, printed, "invalid data")
}
