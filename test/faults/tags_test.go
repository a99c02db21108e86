//go:build linux

package faults

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/test/internal/harness"
)

// Each has a process of its own, since so many goroutines would starve the other tests.
var manyTagsTests = harness.NewNetworkTests(manyReceiversAreServed, manyEarlyMessagesAreFound)

func TestManyTags(t *testing.T) { manyTagsTests.On(t, harness.HostTransportsAndRails()) }

func TestScaleOfEarlyMessages(t *testing.T) {
	harness.On(t, harness.Only("shm", "socket"), earlyBytesBoundsMemory)
}

// A tagRun is Count messages of Size bytes, whose tags count from zero above a byte of noise.
type tagRun struct {
	Count, Size int
	Ignore      uint64
}

func tagOf(number int) uint64 { return uint64(number)<<8 | uint64(byte(number*7)) }

// sendRun stops when the receiver closes.
var sendRun = harness.NewProc(func(s *Side, run tagRun) {
	sender, buf := s.Conn.NewSender(), make([]byte, max(run.Size, 8))
	var err error
	for number := 0; number < run.Count && err == nil; number++ {
		binary.LittleEndian.PutUint64(buf, uint64(number))
		err = sender.SendTagged(s.Ctx, tagOf(number), buf[:run.Size])
	}
	if err == nil {
		err = sender.Flush(s.Ctx)
	}
	if err != nil {
		require.ErrorIs(s, err, endpoint.ErrPeerClosed)
	}
})

func takeNumber(s *Side, number int, ignore uint64) {
	buf := make([]byte, 8)
	_, tag, err := s.Conn.RecvTagged(s.Ctx, tagOf(number)^ignore, ignore, buf)
	if err != nil || tag != tagOf(number) || binary.LittleEndian.Uint64(buf) != uint64(number) {
		require.FailNow(s, "wrong message", "number %d has tag %#x and bytes %v: %v", number, tag, buf, err)
	}
}

func manyReceiversAreServed(t *Test) {
	conn, peer := t.Pair(Config{})
	count := sized(64_000, 4000)
	for _, ignore := range []uint64{0, 0xff} {
		order := rand.New(rand.NewPCG(1, ignore)).Perm(count)
		var start time.Time
		t.Together(count+1, func(s *Side, i int) {
			if i < count {
				takeNumber(s, order[i], ignore)
				return
			}
			time.Sleep(sized(2*time.Second, 4*moment))
			start = time.Now()
			sendRun.On(peer, tagRun{Count: count, Size: 8})
		})
		t.Logf("%d receivers that ignore %#x were served in %v", count, ignore, time.Since(start))
	}
	require.NoError(t, conn.Err())
}

func manyEarlyMessagesAreFound(t *Test) {
	conn, peer := t.Pair(Config{})
	for _, ignore := range []uint64{0, 0xff} {
		count := sized(400_000, 80_000)
		if ignore != 0 { // their index counts against EarlyBytes too
			count = min(count, 270_000)
		}
		sent, start := sendRun.Start(peer, tagRun{Count: count, Size: 8}), time.Now()
		for number := count - 1; number >= 0; number-- {
			takeNumber(t.Side, number, ignore)
		}
		t.Logf("%d messages were taken in reverse, ignoring %#x, in %v", count, ignore, time.Since(start))
		sent()
	}
	require.NoError(t, conn.Err())
}

// awaitUnsent has messages stored until there is no more room. The second search among them makes an index.
var awaitUnsent = harness.NewProc(func(s *Side, ignore uint64) {
	_, _, err := s.Conn.RecvTagged(s.Ctx, math.MaxUint64, ignore, nil)
	require.ErrorIs(s, err, endpoint.ErrUnmatched)
	_, _, err = s.Conn.RecvTagged(s.Timeout(moment), math.MaxUint64, ignore, nil)
	require.Error(s, err)
})

func earlyBytesBoundsMemory(t *Test) {
	if harness.Instrumented {
		t.T.Skip("instrumentation takes memory")
	}
	const links = 6 * mib // the buffers of the link, and the runtime's own
	config, limit := Config{}, 64*mib
	if !harness.Long {
		config, limit = Config{PeerTimeout: 2 * time.Second, EarlyBytes: 32 * mib}, 32*mib
	}
	t.Open(config)
	for _, run := range []tagRun{{Size: 1}, {Size: 17, Ignore: 0xff}, {Size: 4*kib + 1}, {Size: 32*kib + 1}, {Size: 2*mib + 1}} {
		receiver := t.Spawn(harness.Process{Fresh: true})
		receiver.Open(config)
		sender := newReceiver(t, config)
		sender.Dial(receiver.Listen())
		receiver.Accept()
		before := receiver.Footprint().Resident
		run.Count = math.MaxInt32
		sent := sendRun.Start(sender, run)
		awaitUnsent.On(receiver, run.Ignore)
		grown := receiver.Footprint().Resident - before
		t.Logf("messages of %d bytes take %.1f MiB of %d", run.Size, float64(grown)/mib, limit/mib)
		require.Less(t, grown, limit+links, "messages of %d bytes", run.Size)
		require.Greater(t, grown, limit/3, "messages of %d bytes", run.Size)
		receiver.CloseConn()
		sent()
	}
}
