//go:build linux

package conformance

import (
	"encoding/binary"
	"io"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/mr"
	"github.com/weft/weft/test/internal/harness"
)

var messageTests = []func(*Test){
	everySizeArrives, sendFreesItsSlice, sendNeedsNoReceiver, blockedSendHoldsUpNothing, shortBufferKeepsTheMessage,
	packedMessagesLeaveAlone, manySendersKeepTheirOrder, manyReceiversShareTheMessages, closeDeliversThenEOF,
}

func TestMessages(t *testing.T)     { harness.OnHost(t, messageTests...) }
func TestRDMAMessages(t *testing.T) { harness.OnCards(t, messageTests...) }

func everySizeArrives(t *Test) {
	_, peer := t.Pair(Config{})
	messages := messagesOf(sizes()...)
	received := harness.Expecting.Start(peer, messages)
	t.Send(messages...)
	received()

	sent := harness.Sending.Start(peer, messages)
	time.Sleep(moment) // this time the messages come before their receiver
	t.Expect(messages...)
	sent()
	expectSilence(t.Side)
}

func sendFreesItsSlice(t *Test) {
	conn, peer := t.Pair(Config{})
	messages := messagesOf(slices.Repeat(oneOfEach, 2)...)
	size := slices.Max(oneOfEach)
	for _, buf := range [][]byte{make([]byte, size), t.Alloc(size, mr.Local).Bytes()} {
		received := harness.Expecting.Start(peer, messages)
		for _, m := range messages {
			require.NoError(t, conn.Send(t.Ctx, m.Seed.Fill(buf[:m.Size])))
			clear(buf[:m.Size])
		}
		received()
	}
}

var expectPieces = harness.NewProc(func(s *Side, piece int) {
	got := make([]byte, (64*kib-1)/piece*piece)
	for part := range slices.Chunk(got, piece) {
		if n, err := s.Conn.Recv(s.Ctx, part); n != piece || err != nil {
			require.FailNow(s, "wrong message", "%d bytes: %v", n, err)
		}
	}
	Seed(piece).Check(s, got)
})

func sendNeedsNoReceiver(t *Test) {
	conn, peer := t.Pair(Config{})
	for _, piece := range []int{1, 100, 5000, 64*kib - 1} {
		send, sender := conn.Send, conn.NewSender()
		if piece == 1 && t.Transport != "shm" && t.Transport != "socket" { // each Send would wait for a round trip
			send = sender.Send
		}
		for part := range slices.Chunk(Seed(piece).Bytes((64*kib-1)/piece*piece), piece) {
			if err := send(t.Ctx, part); err != nil {
				require.NoError(t, err)
			}
		}
		require.NoError(t, sender.Flush(t.Ctx))
		expectPieces.On(peer, piece)
	}
}

func blockedSendHoldsUpNothing(t *Test) {
	conn, peer := t.Pair(Config{})
	handle := peer.Alloc(mib, harness.Everything, 0)
	for _, messages := range [][]Message{messagesOf(slices.Repeat([]int{60 * kib}, 100)...), messagesOf(5 * mib)} {
		var finished atomic.Bool
		sent := harness.Go(func() error {
			defer finished.Store(true)
			for _, m := range messages {
				if err := conn.Send(t.Ctx, m.Seed.Bytes(m.Size)); err != nil {
					return err
				}
			}
			return nil
		})
		t.Eventually("the sender has run out of credit", func() bool { return t.Endpoint.Stats().Transports[t.Transport].CreditStalls > 0 })
		time.Sleep(moment)

		back := make([]byte, mib)
		require.NoError(t, conn.Put(t.Ctx, handle, Seed(len(messages)).Bytes(mib)))
		require.NoError(t, conn.Get(t.Ctx, back, handle))
		Seed(len(messages)).Check(t, back)
		_, err := conn.FetchAdd(t.Ctx, handle, 1)
		require.NoError(t, err)
		require.False(t, finished.Load(), "a receiver that does not read must block its sender")

		peer.Expect(messages...)
		require.NoError(t, sent())
	}
}

func shortBufferKeepsTheMessage(t *Test) {
	conn, peer := t.Pair(Config{})
	for _, m := range messagesOf(oneOfEach...) {
		sent := harness.Sending.Start(peer, []Message{m})
		buf := Seed(99).Bytes(m.Size)
		for _, room := range []int{m.Size - 1, 0} { // waiting for it, and with it waiting
			n, err := conn.Recv(t.Ctx, buf[:room])
			require.ErrorIs(t, err, io.ErrShortBuffer)
			require.Equal(t, m.Size, n)
		}
		Seed(99).Check(t, buf)
		t.Expect(m)
		sent()
	}
}

func packedMessagesLeaveAlone(t *Test) {
	conn, peer := t.Pair(Config{PeerTimeout: time.Hour})
	m := Message{Size: 64, Seed: 1}
	payload := m.Seed.Bytes(m.Size)
	ctx := t.Timeout(harness.Within(30 * time.Second)) // if each burst waited for a heartbeat, they would take a minute
	for burst := range 60 {
		for range burst {
			require.NoError(t, conn.Send(ctx, payload))
		}
		peer.Expect(slices.Repeat([]Message{m}, burst)...)
	}
}

// A numbered message starts with its number, which also gives its size and its bytes.
func numbered(number, limit int) []byte {
	size := anySize(rand.New(rand.NewPCG(uint64(number), 0)), limit)
	p := make([]byte, 8+size)
	binary.LittleEndian.PutUint64(p, uint64(number))
	Seed(number).Fill(p[8:])
	return p
}

func checkNumbered(s *Side, p []byte, limit int) int {
	number := int(binary.LittleEndian.Uint64(p))
	harness.Equal(s, numbered(number, limit), p)
	return number
}

const crowd, crowdLimit = 16, 100 * kib

var crowdMessages = harness.Scale(100, 20)

var sendFromCrowd = harness.NewStep(func(s *Side) {
	s.Together(crowd, func(s *Side, sender int) {
		for i := range crowdMessages {
			require.NoError(s, s.Conn.Send(s.Ctx, numbered(i*crowd+sender, crowdLimit)))
		}
	})
})

func manySendersKeepTheirOrder(t *Test) {
	conn, peer := t.Pair(Config{})
	sent := sendFromCrowd.Start(peer, None{})
	var next [crowd]int
	buf := make([]byte, 8+crowdLimit)
	for range crowd * crowdMessages {
		n, err := conn.Recv(t.Ctx, buf)
		require.NoError(t, err)
		number := checkNumbered(t.Side, buf[:n], crowdLimit)
		require.Equal(t, next[number%crowd], number/crowd)
		next[number%crowd]++
	}
	sent()
}

func manyReceiversShareTheMessages(t *Test) {
	conn, peer := t.Pair(Config{})
	sent := sendFromCrowd.Start(peer, None{})
	seen := make([]atomic.Bool, crowd*crowdMessages)
	t.Together(crowd, func(s *Side, _ int) {
		buf := make([]byte, 8+crowdLimit)
		for range crowdMessages {
			n, err := conn.Recv(s.Ctx, buf)
			require.NoError(s, err)
			require.False(s, seen[checkNumbered(s, buf[:n], crowdLimit)].Swap(true), "a message came twice")
		}
	})
	sent()
	expectSilence(t.Side)
}

var sendAndCloseEndpoint = harness.NewProc(func(s *Side, messages []Message) {
	s.Send(messages...)
	require.NoError(s, s.Endpoint.Close())
})

func closeDeliversThenEOF(t *Test) {
	unread := messagesOf(0, 1, 5*kib, 50*kib, 8)
	conn, peer := t.Pair(Config{})
	peer.Send(unread...)
	peer.CloseConn()
	t.Expect(unread...)
	expectEOF(t, conn)

	all := messagesOf(append(slices.Repeat(oneOfEach, 2), 1, 2, 3)...)
	conn = t.Connect(peer)
	closed := sendAndCloseEndpoint.Start(peer, all)
	t.Expect(all...)
	expectEOF(t, conn)
	closed()
}

func expectEOF(t *Test, conn *endpoint.Conn) {
	for range 2 {
		_, err := conn.Recv(t.Ctx, nil)
		require.Equal(t, io.EOF, err)
		_, _, err = conn.RecvTagged(t.Ctx, 1, 0, nil)
		require.Equal(t, io.EOF, err)
	}
	require.ErrorIs(t, conn.Send(t.Ctx, nil), endpoint.ErrPeerClosed)
	require.NoError(t, conn.Close())
}
