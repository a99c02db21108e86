package tcp

import (
	"io"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/test/internal/harness"
)

// long holds more than the usual windows do.
var long = harness.Wire{RoundTrip: 20 * time.Millisecond, Megabits: 4000}

func TestExit(t *testing.T) {
	harness.On(t, sockets(), exitAfterWrite, exitWithFlowsOpen, exitWithQueueFull)
	harness.On(t, harness.Only("socket"), exitAfterSend)
}

// A farewell is the start of Seed(1), in parts of 1 MiB.
type farewell struct {
	Load load
	Size int
}

var sayFarewell = harness.NewProc(func(s *Side, f farewell) {
	for part := range slices.Chunk(Seed(1).Bytes(f.Size), mib) {
		if f.Load == sends {
			require.NoError(s, s.Conn.Send(s.Ctx, part))
		} else {
			_, err := s.Stream.Write(part)
			require.NoError(s, err)
		}
	}
})

var hearFarewell = harness.NewProc(func(s *Side, f farewell) {
	got, size, err := make([]byte, f.Size+mib), 0, error(nil)
	if f.Load == writes {
		size, err = io.ReadFull(s.Stream, got)
	}
	for n := 0; err == nil; size += n {
		n, err = s.Conn.Recv(s.Ctx, got[size:])
	}
	require.ErrorIs(s, err, endpoint.ErrPeerLost)
	require.Equal(s, f.Size, size, "bytes before %v", err)
	Seed(1).Check(s, got[:size])
})

func playFarewell(sender, receiver *Peer, f farewell) {
	heard := hearFarewell.Start(receiver, f)
	sayFarewell.StartLast(sender, f)()
	heard()
}

func exitAfterWrite(t *Test) {
	dialer, listener := connect(t.T, t.Side, long, harness.Config{})
	playFarewell(dialer, listener, farewell{writes, 24 * mib})
}

func exitAfterSend(t *Test) {
	dialer, listener := connect(t.T, t.Side, long, harness.Config{})
	playFarewell(listener, dialer, farewell{sends, 24 * mib})
}

// The flows' sockets end at once, while the first still holds what was sent.
func exitWithFlowsOpen(t *Test) {
	w := capped
	w.RoundTrip = long.RoundTrip
	dialer, listener := connect(t.T, t.Side, w, harness.Config{})
	t.Together(2, func(_ *Side, i int) {
		ends := [...]*Peer{dialer, listener}
		openFlows(ends[i], ends[1-i])
	})
	require.Positive(t, countFlows.On(dialer, None{}))
	playFarewell(dialer, listener, farewell{writes, 3 * mib})
}

// writeUntilFull goes on with Seed(1) at offset, and returns the offset after a write has timed out.
var writeUntilFull = harness.NewFunc(func(s *Side, offset int) int {
	for part := range slices.Chunk(Seed(1).Bytes(maxQueued)[offset:], 300*kib) {
		require.NoError(s, s.Stream.SetWriteDeadline(time.Now().Add(200*time.Millisecond)))
		n, err := s.Stream.Write(part)
		if offset += n; err != nil {
			require.ErrorIs(s, err, os.ErrDeadlineExceeded)
			return offset
		}
	}
	require.FailNow(s, "the link never filled")
	return offset
})

// maxQueued is more than the sockets of both hosts hold.
const maxQueued = 96 * mib

var closeStream = harness.NewStep(func(s *Side) { require.NoError(s, s.Stream.Close()) })

var readToEnd = harness.NewFunc(func(s *Side, _ None) int {
	got := make([]byte, maxQueued)
	size, err := io.ReadFull(s.Stream, got)
	require.Equal(s, io.ErrUnexpectedEOF, err)
	Seed(1).Check(s, got[:size])
	return size
})

// The receiver stops while its credit is wide, so that it is the socket that fills.
func exitWithQueueFull(t *Test) {
	const early = 12 * mib
	dialer, listener := connect(t.T, t.Side, long, harness.Config{})
	read := readToEnd.Start(listener, None{})
	sayFarewell.On(dialer, farewell{writes, early})
	listener.Stop()
	written := writeUntilFull.On(dialer, early)
	closeStream.StartLast(dialer, None{})()
	listener.Continue()
	require.Equal(t, written, read())
}
