//go:build unix

package bell

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestRingsForEachCauseOnce(t *testing.T) {
	b, err := New()
	require.NoError(t, err)
	var pipe [2]int
	require.NoError(t, unix.Pipe(pipe[:]))
	defer func() { _, _ = unix.Close(pipe[0]), unix.Close(pipe[1]) }()
	rings := make(chan bool)
	go func() {
		for b.Wait() {
			rings <- true
		}
		close(rings)
	}()
	expectQuiet := func() {
		select {
		case <-rings:
			require.Fail(t, "it rang with no cause")
		case <-time.After(20 * time.Millisecond):
		}
	}

	b.Ring()
	require.True(t, <-rings)
	b.Alarm(time.Microsecond)
	require.True(t, <-rings)
	require.NoError(t, b.Watch(pipe[0], Readable))
	expectQuiet()
	for range 2 { // the second time it is readable already
		_, err = unix.Write(pipe[1], []byte{1})
		require.NoError(t, err)
		require.True(t, <-rings)
		expectQuiet()
		require.NoError(t, b.Watch(pipe[0], Readable))
	}
	require.True(t, <-rings)

	b.Forget(pipe[0])
	b.Close()
	require.False(t, <-rings)
	b.Close()
	b.Ring()
	b.Alarm(time.Microsecond)
	require.NoError(t, b.Watch(pipe[0], Readable))
}
