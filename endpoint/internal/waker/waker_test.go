//go:build unix

package waker

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

type fixture struct {
	*testing.T
	*Sleeper
	near, far int
}

func newFixture(t *testing.T) fixture {
	sleeper, err := NewSleeper()
	require.NoError(t, err)
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	require.NoError(t, err)
	t.Cleanup(func() {
		sleeper.Close()
		sleeper.Close()
		_, _ = unix.Close(pair[0]), unix.Close(pair[1])
	})
	return fixture{t, sleeper, pair[0], pair[1]}
}

func (f fixture) write() {
	_, err := unix.Write(f.far, []byte{1})
	require.NoError(f, err)
}

func (f fixture) expectQuiet() {
	select {
	case <-f.woken:
		require.Fail(f, "it woke with no cause")
	case <-time.After(20 * time.Millisecond):
	}
}

func (f fixture) arm(s *Socket) bool {
	quiet, err := s.Arm(f.Waker, Readable)
	require.NoError(f, err)
	return quiet
}

func TestWatchWakesOnce(t *testing.T) {
	f := newFixture(t)
	f.Wake()
	f.Wait()
	require.NoError(t, f.Watch(f.near, Readable))
	f.expectQuiet()
	for range 2 { // the second time it is readable already
		f.write()
		f.Wait()
		f.expectQuiet()
		require.NoError(t, f.Watch(f.near, Readable))
	}
	f.Wait()
	f.Forget(f.near)
}

func TestSocketLosesNoEvent(t *testing.T) {
	f := newFixture(t)
	s := &Socket{FD: f.near}
	require.True(t, f.arm(s))
	f.write()
	f.Wait()
	require.True(t, s.Clear())
	require.False(t, s.Clear())
	_, err := unix.Read(f.near, make([]byte, 8))
	require.NoError(t, err)
	require.True(t, f.arm(s))

	f.Mute()
	f.write()
	if staysArmed { // otherwise the watch fires this once
		f.expectQuiet()
	}
	f.arm(s) // what came meanwhile still counts
	f.Wait()
	require.False(t, f.arm(s), "the event has not been cleared")
	s.Forget()
}

// A short read shows that a socket is empty, but not that its end has come with the last bytes.
func TestHangUpIsNotSleptOn(t *testing.T) {
	f := newFixture(t)
	s := &Socket{FD: f.near}
	f.write()
	require.NoError(t, unix.Shutdown(f.far, unix.SHUT_WR))
	f.arm(s)
	f.Wait()
	s.Clear()
	_, err := unix.Read(f.near, make([]byte, 8))
	require.NoError(t, err)
	if f.arm(s) {
		f.Wait()
	}
	s.Forget()
}
