//go:build linux && cgo

package gpu_test

import (
	"context"
	"errors"
	"hash/crc32"
	"net"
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
			ctx, cancel := context.WithTimeout(p.ctx, 20*time.Microsecond<<(i/2))
			var err error
			if i%2 == 0 {
				err = p.conn.GetSpan(ctx, local, remote.Handle)
			} else {
				err = p.conn.PutSpan(ctx, p.there(onGPU, room, 0).Handle, local)
			}
			cancel()
			if err != nil {
				require.ErrorIs(t, err, context.DeadlineExceeded)
				cancelled++
			}
			require.NoError(t, p.write(local, marker))
			require.NoError(t, p.conn.GetSpan(p.ctx, p.here(onGPU, 8, 0), remote.Handle)) // follows any late copy
			p.holdsHere(local, marker)
		}
		assert.Positive(t, cancelled)
	})
}

func TestCancelledReceiveConsumesNothing(t *testing.T) {
	eachTransport(t, func(t *testing.T, p *pair) {
		local, want := p.here(onGPU, room, 0), pattern(1, room)
		sent := p.start("Send", p.there(onGPU, room, 1), nil)
		for patience := 50 * time.Microsecond; ; patience *= 2 {
			ctx, cancel := context.WithTimeout(p.ctx, patience)
			n, err := p.conn.RecvSpan(ctx, local)
			cancel()
			if !errors.Is(err, context.DeadlineExceeded) || p.ctx.Err() != nil {
				require.NoError(t, err)
				p.holdsHere(local.Slice(0, n), want)
				break
			}
		}
		require.NoError(t, sent())
	})
}

func TestCancelledSendDeliversAllOrNothing(t *testing.T) {
	eachTransport(t, func(t *testing.T, p *pair) {
		local, remote := p.here(onGPU, room, 1), p.there(onGPU, room, 0)
		var sum uint32
		received := p.start("Recv", remote, &sum)
		for seed := 1; ; seed++ {
			want := pattern(seed, room)
			require.NoError(t, p.write(local, want))
			ctx, cancel := context.WithTimeout(p.ctx, 50*time.Microsecond<<seed)
			err := p.conn.SendSpan(ctx, local)
			cancel()
			if !errors.Is(err, context.DeadlineExceeded) || p.ctx.Err() != nil {
				require.NoError(t, err)
				require.NoError(t, received())
				assert.Equal(t, crc32.ChecksumIEEE(want), sum)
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
	put := untilFailure(func() error { return p.conn.PutSpan(p.ctx, remote.Slice(0, half), local.Slice(0, half)) })
	get := untilFailure(func() error { return p.conn.GetSpan(p.ctx, local.Slice(half, half), remote.Slice(half, half)) })
	return func() []error { return []error{<-put, <-get} }
}

// The double aborts a process that frees memory while a copy has yet to touch it.
func TestRegionClosesInMidTransfer(t *testing.T) {
	eachTransport(t, func(t *testing.T, p *pair) {
		for range 3 {
			local, remote := p.here(onGPU, 2*room, 0), p.there(onGPU, 2*room, 0)
			failures := bothWays(p, local, remote.Handle)
			p.call("CloseRegion", remote, nil)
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
		var mine Part
		require.NoError(t, p.Wrap("plain", &mine))
		local, source := p.span(mine), p.there(onGPU, mine.Length, 1)
		failure := untilFailure(func() error { return p.start("Put", Copy{mine.Handle, source}, nil)() })
		require.NoError(t, local.Region.Close())
		marker := pattern(2, local.Length)
		require.NoError(t, p.write(local, marker))
		assert.ErrorContains(t, <-failure, mr.ErrAccess.Error())
		p.holdsHere(local, marker)
	})
}

func TestEndpointClosesInMidTransfer(t *testing.T) {
	eachTransport(t, func(t *testing.T, p *pair) {
		local := p.here(onGPU, 2*room, 0)
		failures := bothWays(p, local, p.there(onGPU, 2*room, 1).Handle)
		require.NoError(t, p.endpoint.Close())
		for _, err := range failures() {
			assert.ErrorIs(t, err, net.ErrClosed)
		}
		marker := pattern(2, local.Length)
		require.NoError(t, p.write(local, marker), "only the region's own Close frees it")
		p.holdsHere(local, marker)
	})
}

func TestPeerDiesInMidTransfer(t *testing.T) {
	eachTransport(t, func(t *testing.T, p *pair) {
		failures := bothWays(p, p.here(onGPU, 2*room, 0), p.there(onGPU, 2*room, 0).Handle)
		p.killed = true
		require.NoError(t, p.process.Process.Kill())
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
			go func() { ended <- p.conn.GetSpan(p.ctx, local.Slice(0, length), remote.Handle) }()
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
			assert.ErrorContains(t, p.conn.PutSpan(p.ctx, remote.Handle, local), "copy from GPU 0")
			p.holdsThere(remote, make([]byte, room))
		})
	})
	t.Run("there", func(t *testing.T) {
		eachTransport(t, func(t *testing.T, p *pair) {
			remote := p.there(onGPU, 8, 0)
			p.call("SwitchOn", double.FailEvents, nil)
			assert.ErrorIs(t, p.conn.Put(p.ctx, remote.Handle, pattern(1, 8)), endpoint.ErrPeerLost)
		})
	})
}
