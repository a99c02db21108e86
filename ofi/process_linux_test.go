package ofi

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/cgo/fi"
)

// alone reports whether this is a process that runs only t. If not, it runs one.
func alone(t *testing.T, environment ...string) bool {
	const marker = "WEFT_OFI_ALONE"
	if os.Getenv(marker) != "" {
		return true
	}
	needLibrary(t)
	child := exec.CommandContext(deadline(t), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	child.Env = append(append(os.Environ(), marker+"=1"), environment...)
	output, err := child.CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Contains(t, string(output), "--- PASS: "+t.Name())
	return false
}

// signalActions returns the kernel's struct sigaction of every standard signal.
func signalActions(t *testing.T) (actions [32][4]uint64) {
	for number := 1; number < len(actions); number++ {
		_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(number), 0, uintptr(unsafe.Pointer(&actions[number])), 8, 0, 0)
		require.Zero(t, errno)
	}
	return actions
}

func TestProcessIsLeftAsItWas(t *testing.T) {
	if !alone(t) {
		return
	}
	runtime.LockOSThread()
	affinity := func() (cpus unix.CPUSet) {
		require.NoError(t, unix.SchedGetaffinity(0, &cpus))
		return cpus
	}
	terminated := make(chan os.Signal, 1)
	signal.Notify(terminated, syscall.SIGTERM)
	actions, cpus, goVariables, cVariables := signalActions(t), affinity(), os.Environ(), fi.Environment()
	requireUnchanged := func() {
		require.Equal(t, actions, signalActions(t))
		require.Equal(t, cpus, affinity())
		require.Equal(t, goVariables, os.Environ())
		require.Equal(t, cVariables, fi.Environment())
	}

	needLibrary(t)
	requireUnchanged()
	_, err := Discover(Query{Interface: "lo"})
	require.NoError(t, err)
	requireUnchanged()
	info := find(t, Query{Provider: "shm"})
	a := newHost(t, info).open(EndpointConfig{})
	requireUnchanged()

	var nothing *node
	require.Panics(t, func() { nothing.peer++ })
	require.NoError(t, unix.Kill(os.Getpid(), syscall.SIGTERM))
	<-terminated

	// A new peer has to find the endpoint's file.
	b := newHost(t, info).open(EndpointConfig{})
	a.other, b.other = b, a
	a.meet(b.name())
	b.meet(a.name())
	b.greet()
	require.FileExists(t, "/dev/shm/"+strings.TrimPrefix(a.name().String(), "fi_shm://"))
}

func TestUnloadableLibrary(t *testing.T) {
	folder := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(folder, "libfabric.so.1"), bytes.Repeat([]byte("junk"), 100), 0o600))
	if alone(t, "LD_LIBRARY_PATH="+folder) {
		_, err := Discover(Query{})
		require.ErrorIs(t, err, errors.ErrUnsupported)
		require.ErrorContains(t, err, "libfabric.so.1")
		require.ErrorContains(t, err, "libfabric1")
	}
}

func TestConflictingProviderFilter(t *testing.T) {
	if alone(t, "FI_PROVIDER=udp") {
		_, err := Discover(Query{Provider: "shm"})
		require.ErrorContains(t, err, `FI_PROVIDER="udp"`)
	}
}

func TestEchoBetweenProcesses(t *testing.T) {
	const peerVariable, size = "WEFT_OFI_PEER", 100_000
	eachReliable(t, CapTagged, func(t *testing.T, q Query) {
		n := newHost(t, find(t, q)).open(EndpointConfig{})
		message := make([]byte, size)
		if text := os.Getenv(peerVariable); text != "" {
			var name []byte
			_, err := fmt.Sscanf(text, "%x", &name)
			require.NoError(t, err)
			n.meet(name)
			n.post(Op{Kind: OpSendTagged, Buffer: Bytes(n.name()), Flags: DeliveryComplete})
			n.expect(OpSendTagged, 0)
			for _, kind := range []OpKind{OpRecvTagged, OpSendTagged} {
				n.post(Op{Kind: kind, Buffer: Bytes(message), Tag: 1})
				n.expect(kind, 0)
			}
			n.post(Op{Kind: OpRecvTagged, Tag: 2})
			n.expect(OpRecvTagged, 0)
			return
		}

		var output bytes.Buffer
		child := exec.CommandContext(deadline(t), os.Args[0], "-test.run=^"+strings.Replace(t.Name(), "/", "$/^", 1)+"$")
		child.Env = append(os.Environ(), fmt.Sprintf("%s=%x", peerVariable, []byte(n.name())))
		child.Stdout, child.Stderr = &output, &output
		require.NoError(t, child.Start())

		n.post(Op{Kind: OpRecvTagged, Buffer: Bytes(message)})
		n.meet(message[:n.expect(OpRecvTagged, 0).Len])
		n.post(Op{Kind: OpSendTagged, Buffer: Bytes(pattern(1, size)), Tag: 1})
		n.expect(OpSendTagged, 0)
		n.post(Op{Kind: OpRecvTagged, Buffer: Bytes(message), Tag: 1})
		n.expect(OpRecvTagged, 0)
		require.True(t, bytes.Equal(pattern(1, size), message))
		n.post(Op{Kind: OpSendTagged, Tag: 2})
		n.expect(OpSendTagged, 0)
		require.NoError(t, child.Wait(), "%s", &output)
	})
}
