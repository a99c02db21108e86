//go:build linux

package faults

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/test/internal/harness"
)

var (
	exitTests     = harness.NewNetworkTests(exitLosesNothing, exitSparesPausedReceiver)
	fullExitTests = harness.NewNetworkTests(exitWithLinkFull)
	slowExitTests = harness.NewNetworkTests(exitOnSlowLink, exitOnLossyLink, exitAfterAskingPausedReceiver)
)

func TestExit(t *testing.T) {
	exitTests.On(t, harness.AndTLS(harness.HostTransportsAndRails()))
	slowExitTests.On(t, harness.AndTLS(acrossHosts()))
	fullExitTests.On(t, harness.AndTLS(harness.Only("shm", "socket")))
}

func TestRDMAExit(t *testing.T) { harness.OnCards(t, exitLosesNothing) }

func acrossHosts() []string {
	return slices.DeleteFunc(harness.HostTransportsAndRails(), func(name string) bool { return name == "shm" })
}

// A lastCall is the one after which a process exits.
type lastCall string

const (
	lastSend       lastCall = "Send"
	lastFlush      lastCall = "Sender.Flush"
	lastBatch      lastCall = "Batch.Do"
	lastWrite      lastCall = "Write"
	lastCloseWrite lastCall = "CloseWrite"
	lastClose      lastCall = "Stream.Close"
)

var lastCalls = []lastCall{lastSend, lastFlush, lastBatch, lastWrite, lastCloseWrite, lastClose}

func (c lastCall) onStream() bool { return c == lastWrite || c.givesEOF() }
func (c lastCall) givesEOF() bool { return c == lastCloseWrite || c == lastClose }

// A farewell is the start of Seed(1), in Count parts of Size bytes.
type farewell struct {
	Last        lastCall
	Size, Count int
}

var sayFarewell = harness.NewProc(func(s *Side, f farewell) {
	stream := s.Stream.(*endpoint.Stream)
	conn := stream.Conn()
	sender, batch := conn.NewSender(), conn.NewBatch()
	for part := range slices.Chunk(Seed(1).Bytes(f.Size*f.Count), max(f.Size, 1)) {
		var err error
		switch f.Last {
		case lastSend:
			err = conn.Send(s.Ctx, part)
		case lastFlush:
			err = sender.Send(s.Ctx, part)
		case lastBatch:
			batch.Send(part)
		default:
			_, err = stream.Write(part)
		}
		require.NoError(s, err, f.Last)
	}
	if last := map[lastCall]func() error{
		lastFlush: func() error { return sender.Flush(s.Ctx) }, lastBatch: func() error { return batch.Do(s.Ctx) },
		lastCloseWrite: stream.CloseWrite, lastClose: stream.Close,
	}[f.Last]; last != nil {
		require.NoError(s, last(), f.Last)
	}
})

var hearFarewell = harness.NewProc(func(s *Side, f farewell) {
	var got []byte
	var err error
	if f.Last.onStream() {
		got, err = io.ReadAll(s.Stream)
	} else {
		for conn := s.Stream.(*endpoint.Stream).Conn(); err == nil; {
			got, err = conn.RecvAppend(s.Ctx, got)
		}
	}
	require.Equal(s, f.Size*f.Count, len(got), "bytes of %+v, which ended with %v", f, err)
	if Seed(1).Check(s, got); f.Last.givesEOF() {
		require.NoError(s, err, f.Last)
	} else {
		require.ErrorIs(s, err, endpoint.ErrPeerLost, f.Last)
	}
})

func newReceiver(t *Test, c Config) *harness.Peer {
	receiver := t.Spawn(harness.Process{})
	receiver.Open(c)
	return receiver
}

func newSender(t *Test, c Config, receiver *harness.Peer) *harness.Peer {
	sender := t.Spawn(harness.Process{Fresh: true})
	sender.Open(c)
	sender.DialStream(receiver.ListenStream())
	receiver.AcceptStream()
	return sender
}

func playFarewells(t *Test, all ...farewell) {
	receiver := newReceiver(t, Config{})
	for _, f := range all {
		sender := newSender(t, Config{}, receiver)
		heard := hearFarewell.Start(receiver, f)
		sayFarewell.StartLast(sender, f)()
		heard()
	}
}

func exitLosesNothing(t *Test) {
	var all []farewell
	for _, last := range lastCalls {
		all = append(all, farewell{last, 10, 10})
	}
	playFarewells(t, all...)
}

func exitOnSlowLink(t *Test) {
	t.Shape(harness.Link{Kilobits: 100_000})
	all := []farewell{{lastWrite, 4 * mib, 1}, {lastSend, 4 * mib, 1}, {lastClose, 3 * mib, 2}}
	if harness.Long {
		all = append(all, farewell{lastFlush, kib, 6000}, farewell{lastBatch, 100 * kib, 60}, farewell{lastCloseWrite, 4 * mib, 1})
	}
	playFarewells(t, all...)
}

func exitOnLossyLink(t *Test) {
	receiver := newReceiver(t, Config{})
	for _, f := range slices.Repeat([]farewell{{lastClose, 10 * kib, 10}, {lastSend, 10 * kib, 10}}, sized(40, 1)) {
		t.Shape(harness.Link{})
		sender := newSender(t, Config{}, receiver)
		t.Shape(harness.Link{LossPercent: 2})
		heard := hearFarewell.Start(receiver, f)
		sayFarewell.StartLast(sender, f)()
		heard()
	}
}

// sayToPaused lets the receiver go on only after the exit, where the transport allows that.
func sayToPaused(t *Test, sender, receiver *harness.Peer, f farewell) {
	exited := sayFarewell.StartLast(sender, f)
	if harness.SendsToStoppedPeer(t.Transport) {
		exited()
		receiver.Continue()
	} else {
		time.Sleep(3 * moment)
		receiver.Continue()
		exited()
	}
}

func exitSparesPausedReceiver(t *Test) {
	receiver := newReceiver(t, Config{})
	for _, last := range sized(lastCalls, []lastCall{lastBatch, lastClose}) {
		sender, f := newSender(t, Config{}, receiver), farewell{last, 5 * kib, 10}
		receiver.Stop()
		sayToPaused(t, sender, receiver, f)
		hearFarewell.On(receiver, f)
	}
	for _, last := range []lastCall{lastCloseWrite, lastClose} { // neither waits for the peer, on any transport
		sender := newSender(t, Config{}, receiver)
		sayFarewell.On(sender, farewell{lastWrite, 10, 10})
		receiver.Stop()
		sayFarewell.StartLast(sender, farewell{Last: last})()
		receiver.Continue()
		hearFarewell.On(receiver, farewell{last, 10, 10})
	}
}

// The receiver wakes up to a probe, with more behind it than its kernel could take. On TCP, any
// answer would make the sender's kernel drop the rest.
func exitAfterAskingPausedReceiver(t *Test) {
	receiver := newReceiver(t, harness.Impatient)
	sender, f := newSender(t, harness.Impatient, receiver), farewell{lastClose, 300 * kib, 1}
	receiver.Stop()
	time.Sleep(harness.Impatient.PeerTimeout * 2 / 5)
	exited := sayFarewell.StartLast(sender, f)
	time.Sleep(4 * moment)
	t.Shape(harness.Link{Kilobits: 20_000})
	receiver.Continue()
	exited()
	hearFarewell.On(receiver, f)
}

// fillLink sends or writes until that times out, and returns how many bytes it was told would arrive.
var fillLink = harness.NewFunc(func(s *Side, f farewell) (sent int) {
	stream := s.Stream.(*endpoint.Stream)
	for part := range slices.Chunk(Seed(1).Bytes(16*mib), f.Size) {
		var n int
		var err error
		if f.Last.onStream() {
			require.NoError(s, stream.SetWriteDeadline(time.Now().Add(2*moment)))
			n, err = stream.Write(part)
		} else if err = stream.Conn().Send(s.Timeout(2*moment), part); err == nil {
			n = len(part)
		}
		if sent += n; errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, context.DeadlineExceeded) {
			return sent
		}
		require.NoError(s, err)
	}
	require.FailNow(s, "the link never filled")
	return sent
})

func exitWithLinkFull(t *Test) {
	receiver := newReceiver(t, Config{})
	for _, last := range []lastCall{lastSend, lastWrite, lastCloseWrite, lastClose} {
		if t.Variant.Wrapped && last != lastSend { // the end of a write that timed out waits in the connection's own
			continue
		}
		for _, size := range []int{1000, 300 * kib} {
			sender := newSender(t, Config{}, receiver)
			receiver.Stop()
			sent := fillLink.On(sender, farewell{Last: last, Size: size})
			sayFarewell.StartLast(sender, farewell{Last: last})()
			receiver.Continue()
			hearFarewell.On(receiver, farewell{last, sent, 1})
		}
	}
}
