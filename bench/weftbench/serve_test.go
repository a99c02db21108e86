//go:build unix

package main

import (
	"bufio"
	"context"
	"net"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/bench/internal/job"
	"github.com/weft/weft/endpoint"
)

// startServer returns a server that listens, its address and its log.
func startServer(t *testing.T, flags string) (*exec.Cmd, string, *bufio.Scanner) {
	cmd := command(t, "serve -listen 127.0.0.1:0 "+flags)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	log, err := cmd.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Process.Signal(syscall.SIGTERM); _ = cmd.Wait() })
	line, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)
	return cmd, strings.TrimSpace(strings.TrimPrefix(line, "listening on ")), bufio.NewScanner(log)
}

// startLongJob returns a client once the server has taken its job.
func startLongJob(t *testing.T, addr string, log *bufio.Scanner, flags string) *exec.Cmd {
	client := command(t, "lat -size 77 -duration 1h -pause 1ms -connect "+addr+" "+flags)
	require.NoError(t, client.Start())
	for log.Scan() && !strings.Contains(log.Text(), "77 B") {
	}
	return client
}

func TestServeOutlastsBadClients(t *testing.T) {
	_, addr, log := startServer(t, "-max-memory 8m")

	stranger, err := net.Dial("tcp", addr)
	require.NoError(t, err)
	defer func() { _ = stranger.Close() }()
	_, err = stranger.Write([]byte("GET / HTTP/1.0\r\n\r\n"))
	require.NoError(t, err)

	ep, err := endpoint.Open(endpoint.Config{Transports: []string{"socket"}})
	require.NoError(t, err)
	defer func() { _ = ep.Close() }()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, err = ep.Dial(ctx, addr) // and stays silent
	require.NoError(t, err)
	for _, request := range []string{"hello", strings.Repeat("x", 5000), `{"protocol":"weftbench/1","spec":{"mode":"bw","op":"put","bytes":-1}}`} {
		conn, err := ep.Dial(ctx, addr)
		require.NoError(t, err)
		require.NoError(t, conn.Send(ctx, []byte(request)))
		answer := make([]byte, 4096)
		_, err = conn.Recv(ctx, answer)
		require.NoError(t, err)
		assert.Contains(t, string(answer), "refusal")
	}

	greedy := weftbench(t, "bw -transport socket -op put -connect "+addr)
	assert.Equal(t, 1, greedy.status)
	assert.Contains(t, greedy.stderr, "-max-memory")

	// Its memory must come back, or the clients after it would not fit.
	victim := startLongJob(t, addr, log, "-transport socket -op get -span 7m")
	require.NoError(t, victim.Process.Kill())
	require.Error(t, victim.Wait())
	for log.Scan() && !strings.Contains(log.Text(), "job failed") {
	}

	var clients sync.WaitGroup
	for _, flags := range []string{"-op send,put", "-op stream,get -transport socket", "-transport go/tcp"} {
		clients.Go(func() {
			out := weftbench(t, "bw -verify -size 5000 -connect "+addr+" "+flags+brief)
			assert.Zero(t, out.status, out.stderr)
		})
	}
	clients.Wait()
	assert.Len(t, records[job.Result](t, "lat -transport socket -connect "+addr+brief), 3)
}

func TestServeExitsCleanlyOnSignals(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		server, addr, log := startServer(t, "-transport socket")
		client := startLongJob(t, addr, log, "-transport socket -op stream")
		require.NoError(t, server.Process.Signal(signal))
		require.NoError(t, server.Wait())
		require.EqualError(t, client.Wait(), "exit status 1")

		refused := weftbench(t, "lat -transport socket -connect "+addr)
		assert.Equal(t, 1, refused.status)
		assert.Regexp(t, "refused.*weftbench serve", refused.stderr)
	}
}
