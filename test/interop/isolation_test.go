//go:build linux && cgo

package interop

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// need skips a test that lacks a tool, except in CI.
func need(t *testing.T, err error) {
	if err != nil && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	require.NoError(t, err)
}

// withOnlyLoopback reports whether this process has a network of its own. If not, it runs t
// in one that has, since the tools listen on every interface.
func withOnlyLoopback(t *testing.T, tools ...string) bool {
	const marker = "WEFT_ONLY_LOOPBACK"
	if os.Getenv(marker) != "" {
		socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
		require.NoError(t, err)
		request, err := unix.NewIfreq("lo")
		require.NoError(t, err)
		request.SetUint16(unix.IFF_UP)
		require.NoError(t, errors.Join(unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request), unix.Close(socket)))
		return true
	}
	for _, tool := range tools {
		_, err := exec.LookPath(tool)
		need(t, err)
	}
	child := again(t, marker+"=1")
	child.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	requirePass(t, child)
	return false
}

// again returns a command that runs only t, with more variables.
func again(t *testing.T, environment ...string) *exec.Cmd {
	pattern := "^" + strings.ReplaceAll(t.Name(), "/", "$/^") + "$"
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.timeout=3m", "-test.run="+pattern)
	child.Env = append(os.Environ(), environment...)
	return child
}

func requirePass(t *testing.T, child *exec.Cmd) {
	var output bytes.Buffer
	child.Stdout, child.Stderr = &output, &output
	need(t, child.Start())
	err := child.Wait()
	require.NoError(t, err, "%s", &output)
	require.Contains(t, output.String(), "--- PASS: "+t.Name())
}
