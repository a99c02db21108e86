//go:build !weft_portable

package endpoint

import (
	"bytes"
	"context"
	"io"
	"net"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/mr"
)

// onIdlePairs runs test on endpoints whose waiters sleep on their own sockets. No Ping comes to make up for a lost wake-up.
func onIdlePairs(t *testing.T, test func(t *testing.T, owner *Endpoint, near, far *Conn)) {
	for _, transport := range []string{"socket", "shm"} {
		t.Run(transport, func(t *testing.T) {
			config := Config{Transports: []string{transport}, MaxSpin: -1, PeerTimeout: time.Hour}
			owner := openOn(t, config)
			near, far := join(t, owner, openOn(t, config))
			test(t, owner, near, far)
		})
	}
}

// block runs call until it sleeps in a function of that name, and returns a function that awaits its result.
func block(t *testing.T, in string, call func() error) (result func() error) {
	ended := make(chan error, 1)
	go func() { ended <- call() }()
	stacks := make([]byte, 1<<20)
	require.Eventually(t, func() bool {
		for stack := range bytes.SplitSeq(stacks[:runtime.Stack(stacks, true)], []byte("\n\n")) {
			if bytes.Contains(stack, []byte(in)) && bytes.Contains(stack, []byte("endpoint.block")) {
				return true
			}
		}
		return false
	}, 10*time.Second, time.Millisecond, "no call sleeps in %s", in)
	return func() error {
		select {
		case err := <-ended:
			return err
		case <-time.After(10 * time.Second):
			require.FailNow(t, "the call did not return")
			return nil
		}
	}
}

const anyhow, directly = "progress.(*Conn).park", "waker.(*Direct).Sleep"

func receive(ctx context.Context, c *Conn) func() error {
	return func() error {
		_, err := c.Recv(ctx, nil)
		return err
	}
}

// settleOn makes enough paced receives with ctx for the next to sleep directly.
func settleOn(ctx context.Context, t *testing.T, near, far *Conn) {
	for range 8 {
		result := block(t, anyhow, receive(ctx, near))
		require.NoError(t, far.Send(t.Context(), nil))
		require.NoError(t, result())
	}
}

func TestCancellingALastingContextEndsADirectSleep(t *testing.T) {
	onIdlePairs(t, func(t *testing.T, _ *Endpoint, near, far *Conn) {
		for range 2 {
			ctx, cancel := context.WithCancel(t.Context())
			settleOn(ctx, t, near, far)
			result := block(t, directly, receive(ctx, near))
			other, stop := context.WithTimeout(t.Context(), 5*time.Millisecond)
			require.ErrorIs(t, receive(other, near)(), context.DeadlineExceeded, "a second waiter has its own context")
			stop()
			cancel()
			require.ErrorIs(t, result(), context.Canceled)
		}
	})
}

func TestDeadlinesEndADirectSleep(t *testing.T) {
	onIdlePairs(t, func(t *testing.T, _ *Endpoint, near, far *Conn) {
		reader, writer := newStream(near), newStream(far)
		read := func() error {
			_, err := reader.Read(make([]byte, 1))
			return err
		}
		for _, left := range []time.Duration{-time.Second, 5 * time.Millisecond} {
			result := block(t, directly, read)
			require.NoError(t, reader.SetReadDeadline(time.Now().Add(left)))
			require.ErrorIs(t, result(), os.ErrDeadlineExceeded)
			require.NoError(t, reader.SetReadDeadline(time.Time{}))
		}
		result := block(t, directly, read)
		require.NoError(t, reader.SetWriteDeadline(time.Unix(1, 0)))
		_, err := writer.Write([]byte{1})
		require.NoError(t, err)
		require.NoError(t, result(), "the other direction's deadline ends no read")
	})
}

func TestCloseEndsADirectSleep(t *testing.T) {
	t.Run("here", func(t *testing.T) {
		onIdlePairs(t, func(t *testing.T, _ *Endpoint, near, _ *Conn) {
			result := block(t, directly, receive(context.Background(), near))
			require.NoError(t, near.Close())
			require.ErrorIs(t, result(), net.ErrClosed)
		})
	})
	t.Run("there", func(t *testing.T) {
		onIdlePairs(t, func(t *testing.T, _ *Endpoint, near, far *Conn) {
			result := block(t, directly, receive(context.Background(), near))
			require.NoError(t, far.Close())
			require.Equal(t, io.EOF, result())
		})
	})
}

func TestPeerIsServedDuringAndBetweenDirectSleeps(t *testing.T) {
	onIdlePairs(t, func(t *testing.T, owner *Endpoint, near, far *Conn) {
		region, err := owner.Register(make([]byte, 64), mr.RemoteWrite)
		require.NoError(t, err)
		defer func() { require.NoError(t, region.Close()) }()
		put := func(want []byte) {
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			defer cancel()
			require.NoError(t, far.Put(ctx, region.Remote(), want))
			require.Equal(t, want, region.Bytes()[:len(want)])
		}
		for round := range 4 {
			result := block(t, directly, receive(context.Background(), near))
			put(noise(8 + round))
			require.NoError(t, far.Send(t.Context(), nil))
			require.NoError(t, result())
			put(noise(32 + round))
		}
	})
}
