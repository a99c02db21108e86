//go:build linux && cgo

package interop

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/rdmatest"
	"github.com/weft/weft/ofi"
)

const (
	fiPingpongPort   = "47592" // free, in a namespace of the test's own
	fiPingpongRounds = 100
	fiPingpongTag    = 1234
)

// TestFiPingpong plays the client of libfabric's fi_pingpong. Both sides check every byte.
func TestFiPingpong(t *testing.T) {
	if !withOnlyLoopback(t, "fi_pingpong") {
		return
	}
	version, err := ofi.LibraryVersion()
	require.NoError(t, err)
	tcp := "net"
	if version.AtLeast(1, 18) {
		tcp = "tcp"
	}
	for _, run := range []struct {
		provider, endpoint, mode string
		query                    ofi.Query
		size                     int
	}{
		{"shm", "rdm", "tagged", ofi.Query{Type: ofi.RDM, Caps: ofi.CapTagged}, 70_001},
		{tcp, "rdm", "msg", ofi.Query{Type: ofi.RDM}, 61},
		{tcp, "msg", "msg", ofi.Query{Type: ofi.MSG}, 70_001},
		{"udp", "dgram", "msg", ofi.Query{Type: ofi.DGRAM}, 1000},
	} {
		t.Run(run.provider+"-"+run.endpoint, func(t *testing.T) {
			rdmatest.CheckLeaks(t)
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			var output bytes.Buffer
			server := exec.CommandContext(ctx, "fi_pingpong", "-p", run.provider, "-e", run.endpoint, "-m", run.mode,
				"-B", fiPingpongPort, "-S", strconv.Itoa(run.size), "-I", strconv.Itoa(fiPingpongRounds), "-c")
			server.Stdout, server.Stderr = &output, &output
			require.NoError(t, server.Start())
			defer func() {
				if t.Failed() {
					cancel()
				}
				err := server.Wait()
				assert.NoError(t, err, "fi_pingpong printed:\n%s", &output)
				assert.Contains(t, output.String(), fmt.Sprintf("=%d", fiPingpongRounds), "every message acknowledged")
			}()

			run.query.Provider = run.provider
			c := &fiClient{t: t, ctx: ctx}
			c.dial()
			c.open(run.query)
			c.play(run.size)
		})
	}
}

// A fiClient talks to fi_pingpong: names and counts over a socket, messages over libfabric.
type fiClient struct {
	t          *testing.T
	ctx        context.Context
	control    net.Conn
	queue      *ofi.CQ
	endpoint   *ofi.Endpoint
	peer       ofi.Peer
	send, recv ofi.OpKind
}

func closedWithTest[T io.Closer](object T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, object.Close()) })
		return object
	}
}

func (c *fiClient) dial() {
	for c.control == nil {
		require.NoError(c.t, c.ctx.Err(), "fi_pingpong does not listen")
		time.Sleep(20 * time.Millisecond)
		c.control, _ = net.Dial("tcp4", "127.0.0.1:"+fiPingpongPort)
	}
	closedWithTest(c.control, nil)(c.t)
	deadline, _ := c.ctx.Deadline()
	require.NoError(c.t, c.control.SetDeadline(deadline))
}

func (c *fiClient) read(n int) []byte {
	p := make([]byte, n)
	_, err := io.ReadFull(c.control, p)
	require.NoError(c.t, err)
	return p
}

func (c *fiClient) write(p []byte) {
	_, err := c.control.Write(p)
	require.NoError(c.t, err)
}

// open exchanges names, each after its length and format.
func (c *fiClient) open(query ofi.Query) {
	t := c.t
	header := c.read(8)
	server := ofi.Address(c.read(int(binary.BigEndian.Uint32(header))))
	if _, onIP := server.AddrPort(); onIP {
		query.Destination = server
	}
	discovery, err := ofi.Discover(query)
	require.NoError(t, err)
	fabric := closedWithTest(ofi.OpenFabric(discovery.Found[0]))(t)
	domain := closedWithTest(fabric.OpenDomain(ofi.DomainConfig{}))(t)
	c.queue = closedWithTest(domain.OpenCQ(ofi.CQConfig{Size: 16}))(t)
	c.send, c.recv = ofi.OpSend, ofi.OpRecv
	if query.Caps.Has(ofi.CapTagged) {
		c.send, c.recv = ofi.OpSendTagged, ofi.OpRecvTagged
	}

	if query.Type == ofi.MSG {
		events := closedWithTest(fabric.OpenEQ(ofi.EQConfig{}))(t)
		c.endpoint = closedWithTest(domain.OpenEndpoint(ofi.EndpointConfig{CQ: c.queue, EQ: events}))(t)
		require.NoError(t, c.endpoint.Connect(server, nil))
		event, err := events.Wait(c.ctx)
		require.NoError(t, err)
		require.Equal(t, ofi.EventConnected, event.Kind, "%+v", event)
		return
	}
	peers := closedWithTest(domain.OpenAV(1))(t)
	c.endpoint = closedWithTest(domain.OpenEndpoint(ofi.EndpointConfig{CQ: c.queue, AV: peers}))(t)
	c.peer, err = peers.Insert(server)
	require.NoError(t, err)
	name, err := c.endpoint.Name()
	require.NoError(t, err)
	binary.BigEndian.PutUint32(header, uint32(len(name)))
	c.write(append(header, name...))
}

// exchange sends message and requires the same bytes back.
func (c *fiClient) exchange(message []byte) {
	reply := make([]byte, len(message))
	ops := []ofi.Op{
		{Kind: c.recv, Buffer: ofi.Bytes(reply), Tag: fiPingpongTag},
		{Kind: c.send, Buffer: ofi.Bytes(message), Tag: fiPingpongTag, Peer: c.peer},
	}
	done := make([]ofi.Completion, len(ops))
	for len(ops) > 0 {
		n, err := c.endpoint.Post(ops)
		if ops = ops[n:]; err == ofi.ErrAgain {
			_, err = c.queue.Poll(nil)
		}
		require.NoError(c.t, errors.Join(err, c.ctx.Err()))
	}
	for reaped := 0; reaped < len(done); {
		n, err := c.queue.Wait(c.ctx, done[reaped:])
		require.NoError(c.t, err)
		reaped += n
	}
	require.NoError(c.t, errors.Join(done[0].Err, done[1].Err))
	require.True(c.t, bytes.Equal(message, reply))
}

func (c *fiClient) play(size int) {
	// Each side fills round r with the same alphabet, from its letter 7r on.
	const alphabet = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	letters := bytes.Repeat([]byte(alphabet), size/len(alphabet)+2)
	c.write([]byte("q\x00"))
	require.Equal(c.t, "a\x00", string(c.read(2)))
	for round := range fiPingpongRounds {
		c.exchange(letters[7*round%len(alphabet):][:size])
	}
	count := make([]byte, 10)
	copy(count, strconv.Itoa(fiPingpongRounds))
	c.write(count)
	require.Equal(c.t, "cnt ok\x00", string(c.read(7)))
	c.exchange([]byte("fin\x00"))
}
