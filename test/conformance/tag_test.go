//go:build linux

package conformance

import (
	"context"
	"encoding/binary"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/test/internal/harness"
)

var tagTests = []func(*Test){tagsMatchByMask, taggedAndUntaggedStayApart, laterTagComesFirst, unreceivedMessagesAreNoticed, discardedRepliesWedgeNothing}

func TestTags(t *testing.T)     { harness.OnHost(t, tagTests...) }
func TestRDMATags(t *testing.T) { harness.OnCards(t, tagTests...) }

type tagged struct {
	Tag  uint64
	Size int
	Seed Seed
}

var sendTagged = harness.NewProc(func(s *Side, messages []tagged) {
	for _, m := range messages {
		require.NoError(s, s.Conn.SendTagged(s.Ctx, m.Tag, m.Seed.Bytes(m.Size)))
	}
})

func expectTagged(s *Side, tag, ignore uint64, want tagged) {
	s.Helper()
	buf := make([]byte, want.Size)
	n, got, err := s.Conn.RecvTagged(s.Ctx, tag, ignore, buf)
	require.NoError(s, err)
	require.Equal(s, want, tagged{got, n, want.Seed})
	want.Seed.Check(s, buf)
}

// tagsMatchByMask compares with a list in which the oldest match wins.
func tagsMatchByMask(t *Test) {
	_, peer := t.Pair(Config{})
	random := rand.New(rand.NewPCG(1, 2))
	const tagBits = 1<<63 | 1<<32 | 3
	unread := make([]tagged, 200)
	for i := range unread {
		unread[i] = tagged{random.Uint64() & tagBits, anySize(random, 70*kib), Seed(i)}
	}
	unread[50].Size = 2*mib + 1
	sent := sendTagged.Start(peer, unread)
	for len(unread) > 0 {
		ignore := []uint64{0, random.Uint64(), math.MaxUint64}[random.IntN(3)]
		tag := unread[random.IntN(len(unread))].Tag ^ random.Uint64()&ignore
		oldest := slices.IndexFunc(unread, func(m tagged) bool { return m.Tag&^ignore == tag&^ignore })
		expectTagged(t.Side, tag, ignore, unread[oldest])
		unread = slices.Delete(unread, oldest, oldest+1)
	}
	sent()
}

func taggedAndUntaggedStayApart(t *Test) {
	conn, peer := t.Pair(Config{})
	sendTagged.On(peer, []tagged{{0, 10, 1}})
	expectSilence(t.Side)
	peer.Send(Message{Size: 20, Seed: 2})
	n, tag, err := conn.RecvTagged(t.Ctx, 5, math.MaxUint64, nil)
	require.ErrorIs(t, err, io.ErrShortBuffer)
	require.Equal(t, tagged{Size: 10}, tagged{Tag: tag, Size: n})
	expectTagged(t.Side, 0, 0, tagged{0, 10, 1})

	_, _, err = conn.RecvTagged(t.Timeout(moment), 0, math.MaxUint64, nil)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	t.Expect(Message{Size: 20, Seed: 2})
}

func laterTagComesFirst(t *Test) {
	_, peer := t.Pair(Config{})
	var messages []tagged
	for i, size := range append(slices.Repeat([]int{mib}, 5), oneOfEach...) {
		messages = append(messages, tagged{uint64(i), size, Seed(i)})
	}
	messages = append(messages, tagged{Tag: 100})
	sent := sendTagged.Start(peer, messages)
	for _, m := range slices.Backward(messages) {
		expectTagged(t.Side, m.Tag, 0, m)
	}
	sent()
}

func unreceivedMessagesAreNoticed(t *Test) {
	config := harness.Impatient
	config.EarlyBytes = mib
	conn, peer := t.Pair(config)
	for _, early := range [][]tagged{slices.Repeat([]tagged{{1, 200 * kib, 1}}, 25), {{1, 5 * mib, 2}}} {
		all := slices.Concat(early, []tagged{{2, 8, 3}})
		sent := sendTagged.Start(peer, all)
		_, _, err := conn.RecvTagged(t.Ctx, 2, 0, make([]byte, 8))
		require.ErrorIs(t, err, endpoint.ErrUnmatched)
		require.ErrorContains(t, err, "EarlyBytes")
		for _, m := range all {
			expectTagged(t.Side, m.Tag, 0, m)
		}
		sent()
	}
}

// answerEach sends a reply of the size that each request names, with its tag, until one has tag zero.
var answerEach = harness.NewStep(func(s *Side) {
	request, reply := make([]byte, 4), make([]byte, 3*mib)
	for {
		_, tag, err := s.Conn.RecvTagged(s.Ctx, 0, math.MaxUint64, request)
		if require.NoError(s, err); tag == 0 {
			return
		}
		require.NoError(s, s.Conn.SendTagged(s.Ctx, tag, Seed(tag).Fill(reply[:binary.LittleEndian.Uint32(request)])))
	}
})

// The replies that are given up come to many times EarlyBytes.
func discardedRepliesWedgeNothing(t *Test) {
	config, requests := Config{EarlyBytes: mib}, harness.Scale(300, 100)
	if harness.Long {
		config, requests = Config{}, 3000
	}
	conn, peer := t.Pair(config)
	answered := answerEach.Start(peer, None{})
	request := func(tag uint64, size int) {
		require.NoError(t, conn.SendTagged(t.Ctx, tag, binary.LittleEndian.AppendUint32(nil, uint32(size))))
	}
	buf := make([]byte, 3*mib)
	for tag := uint64(1); tag <= uint64(requests); tag++ {
		size := 64 * kib
		if tag%7 == 0 {
			size = oneOfEach[tag/7%uint64(len(oneOfEach))]
		}
		request(tag, size)
		switch tag % 4 {
		case 0:
			expectTagged(t.Side, tag, 0, tagged{tag, size, Seed(tag)})
			continue
		case 1: // it has come
			_, _, err := conn.RecvTagged(t.Ctx, tag, 0, nil)
			require.ErrorIs(t, err, io.ErrShortBuffer)
		case 2: // it may be on its way into the buffer
			_, _, err := conn.RecvTagged(t.Timeout(time.Duration(tag)*time.Microsecond), tag, 0, buf)
			if err == nil {
				continue
			}
			require.ErrorIs(t, err, context.DeadlineExceeded)
		}
		require.NoError(t, conn.DiscardTagged(tag))
	}
	request(2, 8) // each discard took just one message
	expectTagged(t.Side, 0, math.MaxUint64, tagged{2, 8, 2})
	request(0, 0)
	answered()
}
