//go:build !weft_portable

package waker

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// lending is a fixture with an armed socket that can be lent.
type lending struct {
	fixture
	socket *Socket
}

func newLending(t *testing.T) lending {
	f := newFixture(t)
	fd, err := duplicate(f.near)
	require.NoError(t, err)
	require.NoError(t, unix.SetNonblock(fd, true))
	l := lending{f, &Socket{FD: fd}}
	t.Cleanup(func() { require.NoError(t, l.socket.Close()) })
	require.True(t, l.arm(l.socket))
	return l
}

func (l lending) lend() *Direct {
	d := l.Lend()
	require.NotNil(l, d)
	return d
}

// sleep returns a channel that is closed when the sleep ends.
func sleep(d *Direct) <-chan struct{} {
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		d.Sleep()
	}()
	return ended
}

// fallAsleep lends the socket to a sleep that must last.
func (l lending) fallAsleep() <-chan struct{} {
	ended := sleep(l.lend())
	select {
	case <-ended:
		require.Fail(l, "the sleep ended with no cause")
	case <-time.After(20 * time.Millisecond):
	}
	return ended
}

func (l lending) expectEnd(ended <-chan struct{}) {
	select {
	case <-ended:
	case <-time.After(10 * time.Second):
		require.Fail(l, "the sleep did not end")
	}
}

// rearm does what a link does after a sleep that brought one byte.
func (l lending) rearm() {
	l.TakeBack()
	require.True(l, l.socket.Clear())
	n, err := unix.Read(l.socket.FD, make([]byte, 8))
	require.NoError(l, err)
	require.Equal(l, 1, n)
	require.True(l, l.arm(l.socket))
}

func TestLentSocketWakesItsSleeperAlone(t *testing.T) {
	l := newLending(t)
	for range 2 {
		ended := l.fallAsleep()
		require.Nil(t, l.Lend(), "it is lent already")
		require.True(t, l.arm(l.socket), "as another caller would")
		l.write()
		l.expectEnd(ended)
		l.expectQuiet()
		l.rearm()
	}
	l.write()
	l.expectEnd(l.woken)
}

func TestEventBeforeTheSleepEndsIt(t *testing.T) {
	l := newLending(t)
	d := l.lend()
	l.write()
	l.expectQuiet() // meanwhile the netpoller sees the event, and has nobody to tell
	l.expectEnd(sleep(d))
	l.rearm()
}

func TestInterruptEndsOneSleep(t *testing.T) {
	l := newLending(t)
	d := l.lend()
	l.Interrupt()
	l.expectEnd(sleep(d))
	l.TakeBack()
	require.False(t, l.arm(l.socket), "taking it back counts as an event")
	for range 2 {
		ended := l.fallAsleep()
		l.Interrupt()
		l.expectEnd(ended)
		l.TakeBack()
	}
}

func TestWithdrawMovesTheWaitBackToTheSet(t *testing.T) {
	l := newLending(t)
	require.False(t, l.Withdraw(), "it has not been in the netpoller")
	ended, old := l.fallAsleep(), l.socket.FD
	require.True(t, l.Withdraw())
	l.expectEnd(ended)
	_, err := unix.FcntlInt(uintptr(old), unix.F_GETFD, 0)
	require.ErrorIs(t, err, unix.EBADF)

	require.True(t, l.arm(l.socket), "before the sleeper is back")
	l.write()
	l.expectEnd(l.woken)
	l.Interrupt()
	l.rearm()

	ended = l.fallAsleep()
	l.write()
	l.expectEnd(ended)
	l.rearm()
}

func TestCloseEndsASleep(t *testing.T) {
	l := newLending(t)
	ended := l.fallAsleep()
	require.NoError(t, l.socket.Close())
	l.Interrupt()
	l.expectEnd(ended)
	l.TakeBack()
	require.Nil(t, l.Lend())
}

func TestOnlyALoneSocketIsLent(t *testing.T) {
	l := newLending(t)
	other := &Socket{FD: l.far}
	require.True(t, l.arm(other))
	require.Nil(t, l.Lend())
	other.Forget()
	require.NotNil(t, l.Lend())
}
