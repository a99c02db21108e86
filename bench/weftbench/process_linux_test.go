package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/bench/internal/job"
	"github.com/weft/weft/internal/rdmatest"
)

// running counts the processes that have mark in their environment.
func running(mark string) (n int) {
	files, _ := filepath.Glob("/proc/[0-9]*/environ")
	for _, file := range files {
		if environment, _ := os.ReadFile(file); strings.Contains(string(environment), mark) {
			n++
		}
	}
	return n
}

func TestChildEndsWithItsParent(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGINT} {
		mark := fmt.Sprintf("WEFTBENCH_TEST_FAMILY=%d-%d.", os.Getpid(), signal)
		parent := command(t, "lat -transport socket -duration 1h -pause 1ms", mark)
		require.NoError(t, parent.Start())
		require.Eventually(t, func() bool { return running(mark) == 2 }, time.Minute, 10*time.Millisecond)
		require.NoError(t, parent.Process.Signal(signal))
		require.Error(t, parent.Wait())
		require.Eventually(t, func() bool { return running(mark) == 0 }, time.Minute, 10*time.Millisecond)
	}
}

func TestRDMAVerifies(t *testing.T) {
	device := rdmatest.Addr(t)
	for _, r := range records[job.Result](t, "bw -verify -op send,put,get,atomic -size 70001 -goroutines 2 -transport verbs -device "+device.String()+"/32"+brief) {
		assert.Equal(t, "verbs", r.Transport)
	}
}
