package netpoll

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

type event struct {
	*Waiter
	fd int
}

func newEvent(t *testing.T) event {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	require.NoError(t, err)
	e := event{New(fd), fd}
	t.Cleanup(func() { e.Close(); require.NoError(t, unix.Close(fd)) })
	return e
}

func (e event) signal() { _, _ = unix.Write(e.fd, []byte{1, 0, 0, 0, 0, 0, 0, 1}) }

func (e event) consume() bool {
	n, _ := unix.Read(e.fd, make([]byte, 8))
	return n > 0
}

func TestNoWakeUpIsLost(t *testing.T) {
	const rounds = 2000
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	ping, pong := newEvent(t), newEvent(t)
	go func() {
		for i := 0; i < rounds && assert.NoError(t, ping.Wait(ctx, ping.consume)); i++ {
			pong.signal()
		}
	}()
	for range rounds {
		ping.signal()
		require.NoError(t, pong.Wait(ctx, pong.consume))
	}
}

func TestCancelLeavesWaiterUsable(t *testing.T) {
	e := newEvent(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	require.ErrorIs(t, e.Wait(ctx, e.consume), context.DeadlineExceeded)
	time.AfterFunc(time.Millisecond, e.signal)
	require.NoError(t, e.Wait(t.Context(), e.consume))
}

func TestCloseWakesEveryWaiter(t *testing.T) {
	e := newEvent(t)
	results := make(chan error)
	for range 3 {
		go func() { results <- e.Wait(context.Background(), e.consume) }()
	}
	time.AfterFunc(time.Millisecond, e.Close)
	for range 3 {
		require.ErrorIs(t, <-results, net.ErrClosed)
	}
}

func TestReadyWorkCostsNothing(t *testing.T) {
	e, ctx, calls := newEvent(t), t.Context(), 0
	require.Zero(t, testing.AllocsPerRun(100, func() {
		_ = e.Wait(ctx, func() bool { calls++; return true })
	}))
	require.Equal(t, 101, calls)
	require.Nil(t, e.file, "entered the poller without sleeping")
}

func TestWakeIsNeverLost(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	e := newEvent(t)
	for range 2000 {
		var work atomic.Bool
		go func() { work.Store(true); e.Wake() }()
		require.NoError(t, e.Wait(ctx, work.Load))
	}
}
