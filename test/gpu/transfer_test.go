//go:build linux && cgo

package gpu_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/internal/rdmatest"
	"github.com/weft/weft/mr"
	"github.com/weft/weft/test/gpu/double"
	"github.com/weft/weft/test/internal/harness"
)

const pageSize = 16 << 10

// sizes straddle those at which a transfer changes its way, up to more than staging holds.
var sizes = []int{1, 8, 4097, 64 << 10, 64<<10 + 1, 1<<20 + 3, 2<<20 + 1, 9<<20 + 5}

const room = 10 << 20

func TestPutAndGet(t *testing.T) { eachTransport(t, putAndGet) }

// Given a card and a GPU that can, this takes the direct path. A card refuses the double's dmabuf.
func TestRDMAPutAndGet(t *testing.T) {
	rdmatest.Addr(t)
	each(t, harness.CardTransports(), putAndGet)
}

// Each check is a kernel launched as soon as the call has returned, and covers the bytes around too.
func putAndGet(t *testing.T, p *pair) {
	sizes := harness.Scale(sizes, []int{8, 200_001})
	room := sizes[len(sizes)-1] + 300
	for _, route := range routes {
		local, remote := p.here(route[0], room, 1), p.there(route[1], room, 2)
		wantHere, wantThere := pattern(1, room), pattern(2, room)
		for i, size := range sizes {
			near, far, around := 1+i*7, 100+i*13, size+300
			require.NoError(t, p.Conn.PutSpan(p.Ctx, remote.Handle.Slice(far, size), local.Slice(near, size)))
			copy(wantThere[far:], wantHere[near:][:size])
			p.holdsThere(remote.slice(0, around), wantThere[:around])

			require.NoError(t, p.Conn.GetSpan(p.Ctx, local.Slice(near, size), remote.Handle.Slice(near, size)))
			copy(wantHere[near:], wantThere[near:][:size])
			p.holdsHere(local.Slice(0, around), wantHere[:around])
		}
	}
	if path := p.Conn.Path(); path.RDMA && double.Loaded() == "" {
		t.Log("the GPU's path is", path.GPU)
	} else {
		assert.Equal(t, endpoint.GPUStaged, path.GPU)
	}
}

func TestSlicesReachAGPU(t *testing.T) {
	eachTransport(t, func(t *testing.T, p *pair) {
		remote, want, got := p.there(onGPU, room, 0), pattern(1, room), make([]byte, room)
		require.NoError(t, p.Conn.Put(p.Ctx, remote.Handle, want))
		p.holdsThere(remote, want)
		require.NoError(t, p.Conn.Get(p.Ctx, got, remote.Handle))
		assert.True(t, bytes.Equal(want, got))
	})
}

func TestMessages(t *testing.T) {
	eachTransport(t, func(t *testing.T, p *pair) {
		want := pattern(1, room)
		for _, route := range routes {
			source, back, remote := p.here(route[0], room, 1), p.here(route[0], room, 2), p.there(route[1], room, 3)
			for i, size := range sizes {
				received := receiving.Start(p.peer, remote)
				require.NoError(t, p.Conn.SendSpan(p.Ctx, source.Slice(i, size)))
				require.Equal(t, crc32.ChecksumIEEE(want[i:][:size]), received(), "%d bytes from %s to %s", size, route[0], route[1])

				sent := sending.Start(p.peer, remote.slice(0, size))
				n, err := p.Conn.RecvSpan(p.Ctx, back.Slice(0, size-1)) // so the message is stored first
				require.ErrorIs(t, err, io.ErrShortBuffer)
				require.Equal(t, size, n)
				n, err = p.Conn.RecvSpan(p.Ctx, back)
				require.NoError(t, err)
				p.holdsHere(back.Slice(0, n), want[i:][:size])
				sent()
			}
		}
	})
}

func TestBatchOfScatteredPages(t *testing.T) {
	const pages = room / pageSize
	eachTransport(t, func(t *testing.T, p *pair) {
		source, order := pattern(1, room), rand.New(rand.NewPCG(1, 1)).Perm(pages)
		want := make([]byte, room)
		for _, route := range routes {
			local, back, remote := p.here(route[0], room, 1), p.here(route[0], room, 0), p.there(route[1], room, 0)
			puts, gets := p.Conn.NewBatch(), p.Conn.NewBatch()
			for i, from := range order {
				to := order[(i+1)%pages]
				copy(want[to*pageSize:], source[from*pageSize:][:pageSize])
				puts.PutSpan(remote.Handle.Slice(to*pageSize, pageSize), local.Slice(from*pageSize, pageSize))
				gets.GetSpan(back.Slice(from*pageSize, pageSize), remote.Handle.Slice(to*pageSize, pageSize))
			}
			puts.Send([]byte("the pages are there"))
			for range 2 {
				told := summingOnMessage.Start(p.peer, remote)
				require.NoError(t, puts.Do(p.Ctx))
				require.Equal(t, crc32.ChecksumIEEE(want), told())
				require.NoError(t, gets.Do(p.Ctx))
				p.holdsHere(back, source)
			}
		}
	})
}

func TestAtomics(t *testing.T) {
	const goroutines, adds = 8, 25
	eachTransport(t, func(t *testing.T, p *pair) {
		remote := p.there(onGPU, 24, 0)
		word := remote.Handle.Slice(8, 8)
		var group sync.WaitGroup
		var seen sync.Map
		for range goroutines {
			group.Go(func() {
				for range adds {
					old, err := p.Conn.FetchAdd(p.Ctx, word, 1)
					assert.NoError(t, err)
					_, twice := seen.LoadOrStore(old, true)
					assert.False(t, twice, old)
				}
			})
		}
		group.Wait()
		for _, swap := range [][2]uint64{{1, 2}, {goroutines * adds, 1 << 40}} {
			old, err := p.Conn.CompareSwap(p.Ctx, word, swap[0], swap[1])
			require.NoError(t, err)
			assert.EqualValues(t, goroutines*adds, old)
		}
		want := make([]byte, 24)
		binary.NativeEndian.PutUint64(want[8:], 1<<40)
		p.holdsThere(remote, want)
	})
}

func TestMemoryOfAnotherOwner(t *testing.T) {
	const size = 4 << 20
	eachTransport(t, func(t *testing.T, p *pair) {
		for allocator := range allocators {
			local, remote := wrap(p.Side, allocator).span(), wrapping.On(p.peer, allocator)
			produced := p.here(onGPU, size, len(allocator))

			// A kernel produces the data, and the transfer follows the framework's stream.
			require.NoError(t, framework.Launch(pointer(local), pointer(produced), size))
			require.NoError(t, framework.Synchronize())
			require.NoError(t, p.Conn.PutSpan(p.Ctx, remote.Handle, local))
			want := pattern(len(allocator), size)
			p.holdsThere(remote, want)

			require.NoError(t, p.Conn.GetSpan(p.Ctx, local.Slice(0, size-1), remote.Handle.Slice(1, size-1)))
			require.NoError(t, local.Region.Close())
			p.holdsHere(local.Slice(0, size-1), want[1:])
		}
	})
}

// Each goroutine lives for one round trip, and many take their thread with them.
func TestThousandsOfShortGoroutinesOnAPool(t *testing.T) {
	const goroutines, atOnce, most = 2000, 16, 32 << 10
	eachTransport(t, func(t *testing.T, p *pair) {
		pool, err := p.Endpoint.NewGPUPool(0, 8*most, mr.Local)
		require.NoError(t, err)
		remote, source := p.there(onGPU, atOnce*most, 0), pattern(1, most+goroutines)
		slots := make(chan int, atOnce)
		for slot := range atOnce {
			slots <- slot
		}
		var group sync.WaitGroup
		for i := range goroutines {
			slot := <-slots
			group.Go(func() {
				if i%4 == 0 {
					runtime.LockOSThread()
				}
				want := source[i:][:1+i*7919%most]
				buffer, err := pool.Get(p.Ctx, len(want))
				if assert.NoError(t, err) {
					assert.True(t, bytes.Equal(want, roundTrip(p, remote.Handle.Slice(slot*most, len(want)), buffer.Span, want)))
					group.Go(func() { assert.NoError(t, pool.Put(buffer)) })
				}
				slots <- slot
			})
		}
		group.Wait()
		assert.Zero(t, pool.Stats().InUse)
		assert.LessOrEqual(t, pool.Stats().Reserved, 8*most)
		assert.NoError(t, pool.Close())
	})
}

// roundTrip takes data to the peer and into span, and returns what a kernel finds there.
func roundTrip(p *pair, remote mr.Remote, span mr.Span, data []byte) []byte {
	assert.NoError(p, p.Conn.Put(p.Ctx, remote, data))
	assert.NoError(p, p.Conn.GetSpan(p.Ctx, span, remote))
	seen, err := read(span)
	assert.NoError(p, err)
	return seen
}

func TestBadSpansAndHandles(t *testing.T) {
	eachTransport(t, func(t *testing.T, p *pair) {
		local, closed, remote, revoked := p.here(onGPU, room, 1), p.here(onGPU, 8, 0), p.there(onGPU, room, 2), p.there(onGPU, room, 0)
		require.NoError(t, closed.Region.Close())
		closing.On(p.peer, revoked)
		for span, want := range map[mr.Span]error{local.Slice(1, room): mr.ErrAccess, closed: mr.ErrClosed} {
			assert.ErrorIs(t, p.Conn.PutSpan(p.Ctx, remote.Handle, span), want)
			assert.ErrorIs(t, p.Conn.GetSpan(p.Ctx, span, remote.Handle), want)
			assert.ErrorIs(t, p.Conn.SendSpan(p.Ctx, span), want)
			_, err := p.Conn.RecvSpan(p.Ctx, span)
			assert.ErrorIs(t, err, want)
		}
		for _, handle := range []mr.Remote{remote.Handle.Slice(0, room-1), revoked.Handle} {
			assert.ErrorIs(t, p.Conn.PutSpan(p.Ctx, handle, local), mr.ErrAccess)
			assert.ErrorIs(t, p.Conn.GetSpan(p.Ctx, local, handle), mr.ErrAccess)
		}
		cancelled, cancel := context.WithCancel(p.Ctx)
		cancel()
		assert.ErrorIs(t, p.Conn.GetSpan(cancelled, local, remote.Handle), context.Canceled)
		p.holdsHere(local, pattern(1, room))
		p.holdsThere(remote, pattern(2, room))

		require.NoError(t, p.Conn.PutSpan(p.Ctx, remote.Handle, local), "the connection is still good")
		p.holdsThere(remote, pattern(1, room))
	})
}

var puttingBytes = harness.NewFunc(func(s *harness.Side, to mr.Remote) (refused bool) {
	err := s.Conn.Put(s.Ctx, to, pattern(2, to.Len()))
	if err != nil {
		require.ErrorIs(s, err, mr.ErrAccess)
	}
	return err != nil
})

func TestHandleToAPoolsBufferDiesWithIt(t *testing.T) {
	const size = 100_000
	eachTransport(t, func(t *testing.T, p *pair) {
		pool, err := p.Endpoint.NewGPUPool(0, 1<<20, everything)
		require.NoError(t, err)
		neighbour, err := pool.Get(p.Ctx, size)
		require.NoError(t, err)
		buffer, err := pool.Get(p.Ctx, size)
		require.NoError(t, err)
		handle := buffer.Slice(7, size-7).Remote()
		require.False(t, puttingBytes.On(p.peer, handle))
		p.holdsHere(buffer.Span, append(make([]byte, 7), pattern(2, size-7)...))
		p.holdsHere(neighbour.Span, make([]byte, size))

		require.NoError(t, pool.Put(buffer))
		require.True(t, puttingBytes.On(p.peer, handle))
		require.NoError(t, pool.Put(neighbour))
		require.NoError(t, pool.Close())
	})
}
