//go:build linux && cgo

package gpu_test

import (
	"context"
	"errors"
	"hash/crc32"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/mr"
	"github.com/weft/weft/test/gpu/double"
)

func TestCancelGivesMemoryBack(t *testing.T) {
	eachTransport(t, func(t *testing.T, p *pair) {
		local, remote := p.here(onGPU, room, 1), p.there(onGPU, room, 2)
		marker, cancelled := pattern(3, room), 0
		for i := range 16 {
			ctx, cancel := context.WithTimeout(p.Ctx, 20*time.Microsecond<<(i/2))
			var err error
			if i%2 == 0 {
				err = p.Conn.GetSpan(ctx, local, remote.Handle)
			} else {
				err = p.Conn.PutSpan(ctx, p.there(onGPU, room, 0).Handle, local)
			}
			cancel()
			if err != nil {
				require.ErrorIs(t, err, context.DeadlineExceeded)
				cancelled++
			}
			require.NoError(t, write(local, marker))
			require.NoError(t, p.Conn.GetSpan(p.Ctx, p.here(onGPU, 8, 0), remote.Handle)) // follows any late copy
			p.holdsHere(local, marker)
		}
		assert.Positive(t, cancelled)
	})
}

func TestCancelledReceiveConsumesNothing(t *testing.T) {
	eachTransport(t, func(t *testing.T, p *pair) {
		local, want := p.here(onGPU, room, 0), pattern(1, room)
		sent := sending.Start(p.peer, p.there(onGPU, room, 1))
		for patience := 50 * time.Microsecond; ; patience *= 2 {
			ctx, cancel := context.WithTimeout(p.Ctx, patience)
			n, err := p.Conn.RecvSpan(ctx, local)
			cancel()
			if !errors.Is(err, context.DeadlineExceeded) || p.Ctx.Err() != nil {
				require.NoError(t, err)
				p.holdsHere(local.Slice(0, n), want)
				break
			}
		}
		sent()
	})
}

func TestCancelledSendDeliversAllOrNothing(t *testing.T) {
	eachTransport(t, func(t *testing.T, p *pair) {
		local, remote := p.here(onGPU, room, 1), p.there(onGPU, room, 0)
		received := receiving.Start(p.peer, remote)
		for seed := 1; ; seed++ {
			want := pattern(seed, room)
			require.NoError(t, write(local, want))
			ctx, cancel := context.WithTimeout(p.Ctx, 50*time.Microsecond<<seed)
			err := p.Conn.SendSpan(ctx, local)
			cancel()
			if !errors.Is(err, context.DeadlineExceeded) || p.Ctx.Err() != nil {
				require.NoError(t, err)
				assert.Equal(t, crc32.ChecksumIEEE(want), received())
				return
			}
		}
	})
}

// untilFailure repeats an operation, and returns once it is under way for the second time.
func untilFailure(operation func() error) (failure <-chan error) {
	running, failed := make(chan struct{}), make(chan error, 1)
	go func() {
		err := operation()
		for close(running); err == nil; {
			err = operation()
		}
		failed <- err
	}()
	<-running
	time.Sleep(500 * time.Microsecond)
	return failed
}

// bothWays keeps a put and a get going, and returns a function that waits for their errors.
func bothWays(p *pair, local mr.Span, remote mr.Remote) func() []error {
	half := local.Length / 2
	put := untilFailure(func() error { return p.Conn.PutSpan(p.Ctx, remote.Slice(0, half), local.Slice(0, half)) })
	get := untilFailure(func() error { return p.Conn.GetSpan(p.Ctx, local.Slice(half, half), remote.Slice(half, half)) })
	return func() []error { return []error{<-put, <-get} }
}

// The double aborts a process that frees memory while a copy has yet to touch it.
func TestRegionClosesInMidTransfer(t *testing.T) {
	eachTransport(t, func(t *testing.T, p *pair) {
		for range 3 {
			local, remote := p.here(onGPU, 2*room, 0), p.there(onGPU, 2*room, 0)
			failures := bothWays(p, local, remote.Handle)
			closing.On(p.peer, remote)
			for _, err := range failures() {
				require.ErrorIs(t, err, mr.ErrAccess)
			}
			failures = bothWays(p, local, p.there(onGPU, 2*room, 0).Handle)
			require.NoError(t, local.Region.Close())
			for _, err := range failures() {
				require.ErrorIs(t, err, mr.ErrClosed)
			}
		}
	})
}

func TestNoPeerWritesAfterRegionClose(t *testing.T) {
	eachTransport(t, func(t *testing.T, p *pair) {
		local := wrap(p.Side, "plain").span()
		refused := puttingUntilRefused.Start(p.peer, Copy{local.Remote(), p.there(onGPU, local.Length, 1)})
		_, err := p.Conn.Recv(p.Ctx, nil)
		require.NoError(t, err)
		require.NoError(t, local.Region.Close())
		marker := pattern(2, local.Length)
		require.NoError(t, write(local, marker))
		refused()
		p.holdsHere(local, marker)
	})
}

func TestEndpointClosesInMidTransfer(t *testing.T) {
	eachTransport(t, func(t *testing.T, p *pair) {
		local := p.here(onGPU, 2*room, 0)
		failures := bothWays(p, local, p.there(onGPU, 2*room, 1).Handle)
		require.NoError(t, p.Endpoint.Close())
		for _, err := range failures() {
			assert.ErrorIs(t, err, net.ErrClosed)
		}
		marker := pattern(2, local.Length)
		require.NoError(t, write(local, marker), "only the region's own Close frees it")
		p.holdsHere(local, marker)
	})
}

func TestPeerDiesInMidTransfer(t *testing.T) {
	eachTransport(t, func(t *testing.T, p *pair) {
		failures := bothWays(p, p.here(onGPU, 2*room, 0), p.there(onGPU, 2*room, 0).Handle)
		p.peer.Kill()
		for _, err := range failures() {
			assert.ErrorIs(t, err, endpoint.ErrPeerLost)
		}
	})
}

func TestCallsWaitForASlowGPU(t *testing.T) {
	double.Need(t)
	eachTransport(t, func(t *testing.T, p *pair) {
		const size = 4 * room
		local, remote := p.here(onGPU, size, 0), p.there(onHost, size, 1)
		for _, length := range []int{8, size} {
			double.Stall.Set(true)
			ended := make(chan error, 1)
			go func() { ended <- p.Conn.GetSpan(p.Ctx, local.Slice(0, length), remote.Handle) }()
			time.Sleep(50 * time.Millisecond)
			early := len(ended) > 0
			double.Stall.Set(false)
			require.False(t, early, "Get returned before the copy")
			require.NoError(t, <-ended)
			p.holdsHere(local.Slice(0, length), pattern(1, length))
		}
		assert.LessOrEqual(t, double.LockedBytes.Get(), 8<<20)
	})
}

func TestFailedCopyIsNeverASuccess(t *testing.T) {
	double.Need(t)
	t.Run("here", func(t *testing.T) {
		eachTransport(t, func(t *testing.T, p *pair) {
			local, remote := p.here(onGPU, room, 1), p.there(onHost, room, 0)
			double.FailEvents.Set(true)
			defer double.FailEvents.Set(false)
			err := p.Conn.PutSpan(p.Ctx, remote.Handle, local)
			assert.ErrorContains(t, err, "copy from GPU 0")
			assert.NotErrorIs(t, err, endpoint.ErrPeerLost)
			p.holdsThere(remote, make([]byte, room))
		})
	})
	t.Run("there", func(t *testing.T) {
		eachTransport(t, func(t *testing.T, p *pair) {
			remote := p.there(onGPU, 8, 0)
			switchingOn.On(p.peer, double.FailEvents)
			assert.ErrorIs(t, p.Conn.Put(p.Ctx, remote.Handle, pattern(1, 8)), endpoint.ErrPeerLost)
		})
	})
}

func TestAtomicOnASlowGPUHoldsUpNothingElse(t *testing.T) {
	double.Need(t)
	eachTransport(t, func(t *testing.T, p *pair) {
		word, other := p.there(onGPU, 8, 0), p.there(onHost, 8, 1)
		switchingOn.On(p.peer, double.Stall)
		ctx, cancel := context.WithTimeout(p.Ctx, 20*time.Millisecond)
		defer cancel()
		_, err := p.Conn.FetchAdd(ctx, word.Handle, 1)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		got := make([]byte, 8)
		require.NoError(t, p.Conn.Get(p.Ctx, got, other.Handle))
		assert.Equal(t, pattern(1, 8), got)

		put := make(chan error, 1)
		go func() { put <- p.Conn.Put(p.Ctx, word.Handle, pattern(2, 8)) }()
		time.Sleep(10 * time.Millisecond)
		switchingOff.On(p.peer, double.Stall)
		require.NoError(t, <-put)
		p.holdsThere(word, pattern(2, 8)) // the cancelled atomic came first
	})
}

func TestFailedAtomicLeavesTheConnection(t *testing.T) {
	double.Need(t)
	eachTransport(t, func(t *testing.T, p *pair) {
		word, other := p.there(onGPU, 8, 0), p.there(onHost, 8, 0)
		switchingOn.On(p.peer, double.FailEvents)
		_, err := p.Conn.FetchAdd(p.Ctx, word.Handle, 1)
		assert.ErrorIs(t, err, syscall.EIO)
		assert.NotErrorIs(t, err, endpoint.ErrPeerLost)
		_, err = p.Conn.FetchAdd(p.Ctx, other.Handle, 1)
		assert.NoError(t, err)
	})
}
