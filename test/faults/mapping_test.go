//go:build linux

package faults

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/mr"
	"github.com/weft/weft/test/internal/harness"
)

func TestMapping(t *testing.T) {
	harness.On(t, harness.Only("shm"),
		stoppedOwnerDoesNotMatter, onlySomeRegionsAreMapped, mappingGrantsNoMore, atomicsAgreeOnAllPaths,
		idlePeerDoesNotDelayClose, stragglerMissesClosedRegion, stragglerMissesClosedEndpoint, stragglerKeepsBufferOut,
		copiesDoNotHideDeath, copiesDoNotHideSilence, longCopyYields, cancelledPutIsNotOvertaken,
		closedRegionsAreUnmapped, manyRegionsAreServed, manyBuffersAreServed, fullPeerIsServed,
		peerCopiesFromSource, cancelledSourceIsLeftAlone, sourceOutlivesItsMapping)
}

const leastMapped = 64 * kib

func mappedBytes(s *Side) int { return int(s.Endpoint.Stats().Transports["shm"].MappedBytes) }

// isMapped gets a word of the region, and reports whether that went through a mapping.
func isMapped(s *Side, handle mr.Remote) bool {
	s.Helper()
	before := mappedBytes(s)
	require.NoError(s, s.Conn.Get(s.Ctx, make([]byte, 8), handle))
	return mappedBytes(s) > before
}

var mapping = harness.NewProc(func(s *Side, handle mr.Remote) { require.True(s, isMapped(s, handle)) })

// mappingsOf returns the process's lines for shared regions in /proc.
func mappingsOf(s *Side, pid int) (lines []string) {
	maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
	require.NoError(s, err)
	for line := range strings.Lines(string(maps)) {
		if strings.Contains(line, harness.RegionMapping) {
			lines = append(lines, line)
		}
	}
	return lines
}

func newPool(s *Side, budget int) *mr.Pool {
	pool, err := s.Endpoint.NewPool(budget, harness.Everything)
	require.NoError(s, err)
	s.Cleanup(func() { require.NoError(s, pool.Close()) })
	return pool
}

func borrow(s *Side, pool *mr.Pool, size int) mr.Buffer {
	buffer, err := pool.Get(s.Ctx, size)
	require.NoError(s, err)
	s.Cleanup(func() { _ = pool.Put(buffer) }) // unless the test has
	return buffer
}

var lendBuffer = harness.NewFunc(func(s *Side, size int) mr.Remote {
	pool := newPool(s, 2*size+leastMapped)
	borrow(s, pool, 256)
	return borrow(s, pool, size).Remote()
})

func stoppedOwnerDoesNotMatter(t *Test) {
	conn, peer := t.Pair(patient)
	region := peer.Alloc(5*mib+1, harness.Everything, 1)
	handles := []mr.Remote{peer.Alloc(leastMapped, harness.Everything, 1), lendBuffer.On(peer, 5*kib), lendBuffer.On(peer, 3*mib), region}
	for _, handle := range handles {
		require.True(t, isMapped(t.Side, handle))
	}
	served := peer.Register(8*mib, mr.RemoteRead, 1)
	peer.Stop()
	require.ErrorIs(t, conn.Get(t.Timeout(moment), make([]byte, served.Len()), served), context.DeadlineExceeded, "it leaves the window full")
	for _, handle := range handles {
		model, back := Seed(2).Bytes(handle.Len()), make([]byte, handle.Len())
		require.NoError(t, conn.Put(t.Ctx, handle, model))
		require.NoError(t, conn.Put(t.Ctx, handle, nil))
		old, err := conn.FetchAdd(t.Ctx, handle, 5)
		require.NoError(t, err)
		require.Equal(t, binary.NativeEndian.Uint64(model), old)
		found, err := conn.CompareSwap(t.Ctx, handle, old+5, old)
		require.NoError(t, err)
		require.Equal(t, old+5, found)
		b := conn.NewBatch()
		for end := len(back); end > 0; end -= 1000 {
			at := max(end-1000, 0)
			b.Get(back[at:end], handle.Slice(at, end-at))
		}
		require.NoError(t, b.Start())
		require.NoError(t, b.Wait(t.Ctx))
		Seed(2).Check(t, back)
	}
	peer.Continue()
	peer.Holds(region, Seed(2).Bytes(region.Len()))
	stats := t.Endpoint.Stats().Transports["shm"]
	require.EqualValues(t, 2*len(handles), stats.Put.Ops)
	require.Equal(t, stats.Put.Bytes+stats.Get.Bytes+stats.Atomic.Bytes, stats.MappedBytes)
}

func onlySomeRegionsAreMapped(t *Test) {
	_, peer := t.Pair(Config{})
	require.True(t, isMapped(t.Side, peer.Alloc(leastMapped, mr.RemoteRead, 1)))
	require.False(t, isMapped(t.Side, peer.Alloc(leastMapped-1, harness.Everything, 1)))
	require.False(t, isMapped(t.Side, peer.Register(mib, harness.Everything, 1)))
	before := mappedBytes(t.Side)
	require.NoError(t, t.Conn.Put(t.Ctx, peer.Alloc(mib, mr.RemoteWrite, 1), make([]byte, mib)))
	require.Equal(t, before, mappedBytes(t.Side), "a mapping could be read")

	_, private := t.Pair(Config{DisableMapping: true})
	require.False(t, isMapped(t.Side, private.Alloc(mib, harness.Everything, 1)))
	require.Empty(t, mappingsOf(t.Side, private.Pid()))
	t.Open(Config{DisableMapping: true})
	t.Connect(peer)
	require.False(t, isMapped(t.Side, peer.Alloc(mib, harness.Everything, 1)))
}

// forceWritable tries to make the process's only mapping of a region writable.
var forceWritable = harness.NewFunc(func(s *Side, _ None) (refused bool) {
	lines := mappingsOf(s, os.Getpid())
	require.Len(s, lines, 1)
	var start, end uintptr
	_, err := fmt.Sscanf(lines[0], "%x-%x", &start, &end)
	require.NoError(s, err)
	_, _, errno := unix.Syscall(unix.SYS_MPROTECT, start, end-start, unix.PROT_READ|unix.PROT_WRITE)
	return errno == unix.EACCES
})

func mappingGrantsNoMore(t *Test) {
	_, peer := t.Pair(Config{})
	mapping.On(peer, t.Alloc(mib, mr.RemoteRead|mr.RemoteAtomic).Remote())
	require.True(t, forceWritable.On(peer, None{}))

	word := make([]byte, 8)
	for _, rights := range []mr.Access{mr.RemoteRead, mr.RemoteRead | mr.RemoteAtomic, mr.RemoteRead | mr.RemoteWrite, harness.Everything} {
		handle, model := peer.Alloc(leastMapped, rights, 1), Seed(1).Bytes(leastMapped)
		require.True(t, isMapped(t.Side, handle))
		if err := t.Conn.Put(t.Ctx, handle, word); rights.Allows(mr.RemoteWrite) {
			require.NoError(t, err)
			copy(model, word)
		} else {
			require.ErrorIs(t, err, mr.ErrAccess)
		}
		if _, err := t.Conn.CompareSwap(t.Ctx, handle.Slice(8, 8), binary.NativeEndian.Uint64(model[8:]), 0); rights.Allows(mr.RemoteAtomic) {
			require.NoError(t, err)
			copy(model[8:], word)
		} else {
			require.ErrorIs(t, err, mr.ErrAccess)
		}
		_, err := t.Conn.FetchAdd(t.Ctx, handle.Slice(20, 8), 1)
		require.ErrorIs(t, err, mr.ErrAccess)
		peer.Holds(handle, model)
	}
}

const adds = 20_000

var adding = harness.NewProc(func(s *Side, word mr.Remote) {
	for range adds {
		_, err := s.Conn.FetchAdd(s.Ctx, word, 1)
		require.NoError(s, err)
	}
})

func atomicsAgreeOnAllPaths(t *Test) {
	t.Open(Config{})
	region := t.Alloc(leastMapped, harness.Everything)
	word := (*atomic.Uint64)(unsafe.Pointer(&region.Bytes()[0]))
	var peers []*harness.Peer
	for _, c := range []Config{{DisableMapping: true}, {}, {}} {
		_, peer := t.Pair(c)
		peers = append(peers, peer)
	}
	var waits []func() None
	for _, peer := range peers {
		waits = append(waits, adding.Start(peer, region.Remote()))
	}
	const own = 1 << 32
	var ownAdds uint64
	for ; word.Add(own)%own < adds*2 && t.Ctx.Err() == nil; ownAdds++ {
		time.Sleep(time.Microsecond)
	}
	for _, wait := range waits {
		wait()
	}
	require.Equal(t, (ownAdds+1)*own+3*adds, word.Load())
}

var findingRevoked = harness.NewProc(func(s *Side, handle mr.Remote) {
	buf := Seed(9).Bytes(handle.Len())
	require.ErrorIs(s, s.Conn.Put(s.Ctx, handle, buf[:64]), mr.ErrAccess)
	require.ErrorIs(s, s.Conn.Put(s.Ctx, handle, buf), mr.ErrAccess)
	require.ErrorIs(s, s.Conn.Get(s.Ctx, buf, handle), mr.ErrAccess)
	_, err := s.Conn.FetchAdd(s.Ctx, handle, 1)
	require.ErrorIs(s, err, mr.ErrAccess)
	Seed(9).Check(s, buf)
})

func idlePeerDoesNotDelayClose(t *Test) {
	_, peer := t.Pair(patient)
	region, pool := t.Alloc(mib, harness.Everything), newPool(t.Side, mib)
	buffer := borrow(t.Side, pool, mib)
	handle := buffer.Remote()
	mapping.On(peer, region.Remote())
	mapping.On(peer, handle)
	peer.Stop()
	require.NoError(t, region.Close())
	require.NoError(t, pool.Put(buffer))
	require.Zero(t, pool.Stats().Recalled)
	next := borrow(t.Side, pool, mib)
	Seed(2).Fill(next.Bytes())
	peer.Continue()

	findingRevoked.On(peer, region.Remote())
	findingRevoked.On(peer, handle)
	mapping.On(peer, next.Remote())
	Seed(2).Check(t, next.Bytes())
	t.Works(peer)
}

// A lap of a painter fills all of a region with one of three colours.
func colour(lap int) byte { return byte(lap%3 + 1) }

const ownColour = 0xff

// paint puts lap after lap until that fails, and returns the last that did not.
var paint = harness.NewFunc(func(s *Side, handle mr.Remote) (lap int) {
	var laps [3][]byte
	for i := range laps {
		laps[i] = bytes.Repeat([]byte{colour(i)}, handle.Len())
	}
	conn := s.Conn
	require.NoError(s, errors.Join(conn.Put(s.Ctx, handle, laps[0]), conn.Send(s.Ctx, nil)))
	for ; ; lap++ {
		if err := conn.Put(s.Ctx, handle, laps[(lap+1)%3]); err != nil {
			require.True(s, errors.Is(err, mr.ErrAccess) || errors.Is(err, endpoint.ErrPeerLost), err)
			return lap
		}
	}
})

// gaze gets a region, whose bytes are zero, until that fails. It must never see its owner's colour.
var gaze = harness.NewFunc(func(s *Side, handle mr.Remote) int {
	conn, buf := s.Conn, make([]byte, handle.Len())
	require.NoError(s, errors.Join(conn.Get(s.Ctx, buf, handle), conn.Send(s.Ctx, nil)))
	for conn.Get(s.Ctx, buf, handle) == nil {
	}
	require.Negative(s, bytes.IndexByte(buf, ownColour))
	return 0
})

// catch stops the peer in work, which is nearly all copying.
func catch(t *Test, peer *harness.Peer, work harness.Func[mr.Remote, int], handle mr.Remote) (wait func() int) {
	wait = work.Start(peer, handle)
	t.Expect(Message{})
	time.Sleep(moment)
	peer.Stop()
	return wait
}

func fill(p []byte, value byte) {
	copy(p, bytes.Repeat([]byte{value}, len(p)))
}

func isAll(p []byte, value byte) bool { return bytes.Count(p, []byte{value}) == len(p) }

func stragglerMissesClosedRegion(t *Test) {
	_, peer := t.Pair(patient)
	region := t.Alloc(4*mib, harness.Everything)
	stopped := catch(t, peer, paint, region.Remote())
	before := bytes.Clone(region.Bytes())
	require.NoError(t, t.Promptly(time.Second, region.Close))
	next := t.Alloc(4*mib, harness.Everything)
	peer.Continue()
	require.Negative(t, bytes.IndexByte(before, colour(stopped()+2)), "a Put that was cut off has succeeded")
	require.True(t, isAll(next.Bytes(), 0))
	t.Works(peer)
}

func stragglerMissesClosedEndpoint(t *Test) {
	_, painter := t.Pair(harness.Impatient)
	canvas := t.Alloc(4*mib, harness.Everything)
	painted := catch(t, painter, paint, canvas.Remote())
	_, gazer := t.Pair(harness.Impatient)
	picture := t.Alloc(4*mib, mr.RemoteRead)
	gazed := catch(t, gazer, gaze, picture.Remote().Slice(0, 3*mib))
	before := bytes.Clone(canvas.Bytes())

	// The owner goes on writing while its endpoint closes.
	counters, laps, closed := picture.Bytes()[3*mib:], byte(0), make(chan error, 1)
	go func() { closed <- t.Endpoint.Close() }()
	for ; len(closed) == 0; laps++ {
		for at := 0; at < len(counters); at += 4 * kib {
			counters[at]++
		}
		time.Sleep(10 * time.Microsecond)
	}
	for at := 0; at < len(counters); at += 4 * kib {
		require.Equal(t, laps, counters[at])
	}
	fill(picture.Bytes(), ownColour)
	painter.Continue()
	gazer.Continue()
	gazed()
	require.Negative(t, bytes.IndexByte(before, colour(painted()+2)), "a Put that was cut off has succeeded")
	harness.Equal(t, before, canvas.Bytes())
	require.True(t, isAll(picture.Bytes(), ownColour))
}

// The buffer stays out of the pool even when the connection has been given up.
func stragglerKeepsBufferOut(t *Test) {
	const size = 4 * mib
	t.Open(harness.Impatient)
	pool := newPool(t.Side, size)
	for _, fate := range []string{"goes on", "dies", "is lost"} {
		conn, peer := t.Pair(patient)
		var stopped func() int
		t.Eventually("the peer is stopped in a copy", func() bool {
			if stopped != nil {
				peer.Continue()
				stopped()
			}
			buffer := borrow(t.Side, pool, size)
			stopped = catch(t, peer, paint, buffer.Remote())
			require.NoError(t, pool.Put(buffer))
			return pool.Stats().Recalled == size
		})
		if fate == "is lost" {
			<-conn.Done()
		}
		_, err := pool.Get(t.Timeout(moment), size)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		if fate == "dies" {
			peer.Kill()
			stopped = func() int { return 0 }
		} else {
			peer.Continue()
		}
		next := borrow(t.Side, pool, size)
		fill(next.Bytes(), ownColour)
		stopped()
		require.True(t, isAll(next.Bytes(), ownColour), "the peer %s", fate)
		require.NoError(t, pool.Put(next))
	}
}

// hammer repeats one mapped call, after some that have left the link to be polled by its program.
func hammer(t *Test, config Config, size int, inBatch bool) (peer *harness.Peer, wait func() error) {
	conn, peer := t.Pair(config)
	handle, small, buf := peer.Alloc(max(size, leastMapped), harness.Everything, 1), peer.Alloc(8, mr.RemoteRead, 1), make([]byte, size)
	b := conn.NewBatch()
	b.Put(handle, buf)
	require.True(t, isMapped(t.Side, handle))
	wait = harness.Go(func() (err error) {
		for i := 0; err == nil; i++ {
			switch {
			case i < 100:
				err = conn.Get(t.Ctx, buf[:8], small)
			case inBatch:
				err = b.Do(t.Ctx)
			default:
				err = conn.Put(t.Ctx, handle, buf)
			}
		}
		return err
	})
	time.Sleep(moment)
	return peer, wait
}

func copiesDoNotHideDeath(t *Test) {
	for _, size := range []int{64, 64 * kib, 4 * mib} {
		for _, inBatch := range []bool{false, true} {
			peer, ended := hammer(t, patient, size, inBatch)
			peer.Send(Message{Size: 3}) // nor do they keep the peer from being heard
			t.Expect(Message{Size: 3})
			peer.Kill()
			require.ErrorIs(t, t.Promptly(time.Second, ended), endpoint.ErrPeerLost)
		}
	}
}

func copiesDoNotHideSilence(t *Test) {
	peer, ended := hammer(t, harness.Impatient, 256*kib, false)
	peer.Stop()
	stopped := time.Now()
	require.ErrorIs(t, t.Promptly(harness.Impatient.PeerTimeout, ended), endpoint.ErrPeerLost)
	require.Greater(t, time.Since(stopped), harness.Impatient.PeerTimeout/2)
	peer.Kill()
}

func longCopyYields(t *Test) {
	conn, peer := t.Pair(patient)
	handle, buf, b := peer.Alloc(16*mib, mr.RemoteRead, 1), make([]byte, 16*mib), conn.NewBatch()
	for range 100_000 { // minutes of copying
		b.Get(buf, handle)
	}
	ctx, cancel := context.WithCancel(t.Ctx)
	returned := harness.Go(func() error { return b.Do(ctx) })
	awaitByte(ctx, buf)
	t.Works(peer)
	cancel()
	require.ErrorIs(t, t.Promptly(0, returned), context.Canceled)
	Seed(2).Fill(buf)
	t.Works(peer)
	Seed(2).Check(t, buf)
}

func cancelledPutIsNotOvertaken(t *Test) {
	conn, peer := t.Pair(patient)
	mapped, served := peer.Alloc(leastMapped, harness.Everything, 1), peer.Alloc(kib, harness.Everything, 1)
	for _, call := range []func(context.Context) error{
		func(ctx context.Context) error { return conn.Put(ctx, served, make([]byte, kib)) },
		func(ctx context.Context) error {
			_, err := conn.FetchAdd(ctx, served, 1)
			return err
		},
	} {
		require.True(t, isMapped(t.Side, mapped))
		peer.Stop()
		require.ErrorIs(t, call(t.Timeout(4*moment)), context.DeadlineExceeded)
		require.ErrorIs(t, conn.Put(t.Timeout(moment), mapped, Seed(2).Bytes(leastMapped)), context.DeadlineExceeded)
		peer.Continue()
		require.NoError(t, conn.Put(t.Ctx, mapped, Seed(3).Bytes(leastMapped)))
		require.True(t, isMapped(t.Side, mapped))
		peer.Holds(mapped, Seed(3).Bytes(leastMapped))
	}
}

func closedRegionsAreUnmapped(t *Test) {
	_, peer := t.Pair(Config{})
	descriptors := peer.Footprint().Descriptors
	for range 50 {
		region := t.Alloc(leastMapped, mr.RemoteRead)
		mapping.On(peer, region.Remote())
		require.Len(t, mappingsOf(t.Side, peer.Pid()), 1)
		require.NoError(t, region.Close())
	}
	pool := newPool(t.Side, mib)
	for range 200 {
		buffer := borrow(t.Side, pool, kib)
		mapping.On(peer, buffer.Remote())
		require.NoError(t, pool.Put(buffer))
	}
	require.Len(t, mappingsOf(t.Side, peer.Pid()), 1)
	require.Equal(t, descriptors, peer.Footprint().Descriptors)
	require.NoError(t, pool.Close())
	t.Eventually("the idle peer has unmapped the pool", func() bool { return len(mappingsOf(t.Side, peer.Pid())) == 0 })
}

type hoard struct{ Count, Descriptors int }

func limitDescriptors(s *Side, n int) (restore func()) {
	var old unix.Rlimit
	require.NoError(s, unix.Getrlimit(unix.RLIMIT_NOFILE, &old))
	require.NoError(s, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: min(uint64(n), old.Max), Max: old.Max}))
	return func() { require.NoError(s, unix.Setrlimit(unix.RLIMIT_NOFILE, &old)) }
}

var allocHoard = harness.NewFunc(func(s *Side, c hoard) (handles []mr.Remote) {
	s.Cleanup(limitDescriptors(s, c.Descriptors))
	before := len(harness.Descriptors())
	for range c.Count {
		handles = append(handles, s.Alloc(leastMapped, harness.Everything).Remote())
	}
	require.LessOrEqual(s, len(harness.Descriptors())-before, c.Descriptors/8)
	return handles
})

// useAll writes a word through each handle, reads them all back, and returns how many were mapped.
func useAll(s *Side, handles []mr.Remote) (mapped int) {
	out, back, before := Seed(1).Bytes(8*len(handles)), make([]byte, 8*len(handles)), mappedBytes(s)
	puts, gets := s.Conn.NewBatch(), s.Conn.NewBatch()
	for i, handle := range handles {
		puts.Put(handle, out[8*i:][:8])
		gets.Get(back[8*i:][:8], handle)
	}
	require.NoError(s, puts.Do(s.Ctx))
	require.NoError(s, gets.Do(s.Ctx))
	harness.Equal(s, out, back)
	return (mappedBytes(s) - before) / 16
}

func manyRegionsAreServed(t *Test) {
	t.Open(Config{})
	for _, c := range []hoard{{rounds(100_000, 20_000, 1000), 4096}, {200, 64}} {
		_, peer := t.Pair(Config{})
		require.Equal(t, c.Descriptors/8, useAll(t.Side, allocHoard.On(peer, c)))
		t.Connect(peer)
		t.Works(peer)
	}
}

var lendBuffers = harness.NewFunc(func(s *Side, count int) (handles []mr.Remote) {
	pool := newPool(s, count*256)
	for range count {
		handles = append(handles, borrow(s, pool, 256).Remote())
	}
	return handles
})

func manyBuffersAreServed(t *Test) {
	_, peer := t.Pair(Config{})
	require.InDelta(t, 4096, useAll(t.Side, lendBuffers.On(peer, 5000)), 2)
}

var getWithNoDescriptor = harness.NewProc(func(s *Side, handle mr.Remote) {
	restore := limitDescriptors(s, 0)
	mapped := isMapped(s, handle)
	restore()
	require.False(s, mapped)
	s.Eventually("it is mapped after all", func() bool { return isMapped(s, handle) })
})

func fullPeerIsServed(t *Test) {
	_, peer := t.Pair(Config{})
	getWithNoDescriptor.On(peer, t.Alloc(mib, mr.RemoteRead).Remote())
}

func peerMappedBytes(peer *harness.Peer) int { return int(peer.Stats().Transports["shm"].MappedBytes) }

// newSource returns a region that the peer has been led to map.
func newSource(t *Test, target mr.Remote) *mr.Region {
	source := t.Alloc(target.Len()+1, mr.RemoteRead)
	require.NoError(t, t.Conn.Put(t.Ctx, target, source.Bytes()[1:]))
	return source
}

func peerCopiesFromSource(t *Test) {
	const size = 5*mib + 3
	conn, peer := t.Pair(Config{})
	target := peer.Register(size, harness.Everything, 1)
	source, before := Seed(2).Fill(newSource(t, target).Bytes()[1:]), peerMappedBytes(peer)
	require.NoError(t, conn.Put(t.Ctx, target, source))
	peer.Holds(target, source)
	require.Equal(t, before+size, peerMappedBytes(peer))
	require.ErrorIs(t, conn.Put(t.Ctx, peer.Register(size, mr.RemoteRead, 1), source), mr.ErrAccess)

	source, before = Seed(3).Fill(borrow(t.Side, newPool(t.Side, size), size).Bytes()), peerMappedBytes(peer)
	received := harness.Expecting.Start(peer, []Message{{Size: size, Seed: 3}})
	require.NoError(t, conn.Send(t.Ctx, source))
	received()
	require.Equal(t, before+size-1, peerMappedBytes(peer))
}

func cancelledSourceIsLeftAlone(t *Test) {
	const size = 512 * kib
	conn, peer := t.Pair(patient)
	target, other := peer.Register(size, harness.Everything, 1), peer.Register(size, harness.Everything, 1)
	source, kept := Seed(1).Fill(newSource(t, target).Bytes()[1:]), Seed(3).Fill(newSource(t, other).Bytes()[1:])
	require.NoError(t, conn.Put(t.Ctx, target, source))
	peer.Stop()
	beside := conn.NewBatch()
	beside.Put(other, kept)
	require.NoError(t, beside.Start())
	require.ErrorIs(t, conn.Put(t.Timeout(4*moment), target, source), context.DeadlineExceeded)
	Seed(2).Fill(source)
	peer.Continue()
	require.NoError(t, beside.Wait(t.Ctx))
	peer.Holds(other, kept)
	peer.Holds(target, Seed(1).Bytes(size))

	before := peerMappedBytes(peer)
	require.NoError(t, conn.Put(t.Ctx, target, kept))
	require.Equal(t, before+size, peerMappedBytes(peer))
}

// Closing a region takes it from the peer, and not from the calls that are using it.
func sourceOutlivesItsMapping(t *Test) {
	const size = 3 * mib
	conn, peer := t.Pair(patient)
	target := peer.Register(size, harness.Everything, 1)
	source := newSource(t, target)
	content, b := Seed(2).Fill(source.Bytes()[1:]), conn.NewBatch()
	b.Put(target, content)
	b.Send(content)
	peer.Stop()
	require.NoError(t, b.Start())
	require.NoError(t, t.Promptly(0, source.Close))
	peer.Continue()
	peer.Expect(Message{Size: size, Seed: 2})
	require.NoError(t, b.Wait(t.Ctx))
	peer.Holds(target, Seed(2).Bytes(size))
}
