package ofi

import (
	"bufio"
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/mr"
)

var shm = Query{Provider: "shm", Caps: CapMsg | CapRMA | CapSource}

// newName returns a name of the greatest length, and checks that no file of it outlasts the test.
func newName(t *testing.T) Address {
	file := fmt.Sprintf("weft-ofi-test-%0*x", maxShmName-len("weft-ofi-test-"), rand.Uint64())
	t.Cleanup(func() {
		left, err := filepath.Glob(shmFolder + file + "*")
		require.NoError(t, err)
		require.Empty(t, left)
	})
	return NamedAddress("fi_ns://" + file)
}

func isMapped(t *testing.T, file string) bool {
	maps, err := os.ReadFile("/proc/self/maps")
	require.NoError(t, err)
	return bytes.Contains(maps, []byte(file+" (deleted)"))
}

// exchange passes a message that is too large to be copied at once, there and back.
func (n *node) exchange() {
	for _, from := range []*node{n, n.other} {
		sent, got := pattern(1, 70_000), make([]byte, 70_000)
		require.NoError(n.t, from.other.Recv(Bytes(got), 1))
		from.post(Op{Kind: OpSend, Buffer: Bytes(sent)})
		require.Equal(n.t, from.other.peer, from.other.expect(OpRecv, 1).Source)
		from.expect(OpSend, 0)
		require.True(n.t, bytes.Equal(sent, got))
	}
}

func TestShmNameServesAgain(t *testing.T) {
	name, info := newName(t), find(t, shm)
	a, b := newHost(t, info), newHost(t, info).open(EndpointConfig{})
	a.other, b.other = b, a
	a.meet(b.name())
	for range 3 {
		require.Equal(t, name, a.open(EndpointConfig{Source: name, TxSize: 64, RxSize: 64}).name())
		_, err := a.domain.OpenEndpoint(EndpointConfig{CQ: a.cq, AV: a.av, Source: name})
		require.ErrorIs(t, err, syscall.EADDRINUSE)
		require.FileExists(t, shmFolder+fileName(name))
		b.meet(name)
		a.exchange()

		require.NoError(t, a.Close())
		require.NoFileExists(t, shmFolder+fileName(name))
		_, err = b.av.Insert(name)
		require.ErrorIs(t, err, syscall.ECONNREFUSED)
	}
}

func TestShmNameOfAnotherProcess(t *testing.T) {
	const ownerVariable = "WEFT_OFI_OWNER"
	if name := os.Getenv(ownerVariable); name != "" {
		n := newHost(t, find(t, shm)).open(EndpointConfig{Source: NamedAddress(name)})
		fmt.Println("open")
		n.post(Op{Kind: OpRecv, Buffer: Bytes(make([]byte, 4096))})
		fmt.Println(n.next().Err)
		time.Sleep(patience)
		return
	}
	name := newName(t)
	n := newHost(t, find(t, shm)).open(EndpointConfig{})
	for range 2 { // the second takes over from the first, which was killed
		owner := exec.CommandContext(deadline(t), os.Args[0], "-test.run=^"+t.Name()+"$")
		owner.Env = append(os.Environ(), ownerVariable+"="+name.String())
		output, err := owner.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, owner.Start())
		lines := bufio.NewScanner(output)
		lines.Scan()
		require.Equal(t, "open", lines.Text())

		_, err = n.domain.OpenEndpoint(EndpointConfig{CQ: n.cq, AV: n.av, Source: name})
		require.ErrorIs(t, err, syscall.EADDRINUSE)
		n.meet(name)
		n.post(Op{Kind: OpSend, Buffer: Bytes(make([]byte, 8192))})
		n.expect(OpSend, 0)
		lines.Scan()
		require.Equal(t, ErrTruncated.Error(), lines.Text())
		require.NoError(t, owner.Process.Kill())
		require.Error(t, owner.Wait())
	}
	n.open(EndpointConfig{Source: name})
}

func TestShmLeavesOtherFilesAlone(t *testing.T) {
	name, n := newName(t), newHost(t, find(t, shm))
	require.NoError(t, os.WriteFile(shmFolder+fileName(name), nil, 0o600))
	_, err := n.domain.OpenEndpoint(EndpointConfig{CQ: n.cq, AV: n.av, Source: name})
	require.ErrorIs(t, err, syscall.EADDRINUSE)
	_, err = n.av.Insert(name)
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
	require.NoError(t, os.Remove(shmFolder+fileName(name)))
}

func TestShmPeerOfTheSameProcessMayClose(t *testing.T) {
	a, b := newPair(t, shm)
	file := fileName(a.name())
	a.exchange()
	require.NoError(t, a.Send(Bytes([]byte("bye")), a.peer, 2))
	unused := make([]byte, 4)
	require.NoError(t, a.Recv(Bytes(unused), 3))
	require.NoError(t, a.Close())
	require.NoError(t, a.av.Close())
	require.True(t, isMapped(t, file))

	require.NoError(t, b.Recv(Bytes(make([]byte, 3)), 1))
	require.Equal(t, 3, b.expect(OpRecv, 1).Len)
	require.NoError(t, b.Inject([]byte("late"), b.peer), "as if the peer's process had gone")
	a.expect(OpSend, 2)
	require.ErrorIs(t, a.next().Err, ErrCanceled)
	require.Equal(t, make([]byte, 4), unused)

	require.NoError(t, b.Close())
	require.NoError(t, b.av.Close())
	require.False(t, isMapped(t, file))
}

func TestShmForgetsPeersThatCameAndWent(t *testing.T) {
	info := find(t, shm)
	server := newHost(t, info).open(EndpointConfig{})
	var first string
	for i := range maxLingering + 1 {
		client := newHost(t, info).open(EndpointConfig{TxSize: 4, RxSize: 4})
		client.other, server.other = server, client
		client.meet(server.name())
		server.meet(client.name())
		server.meet(client.name())
		require.NoError(t, server.av.Remove(server.peer), "one of two inserts")
		server.exchange()
		if i == 0 {
			first = fileName(client.name())
		}
		for _, object := range client.objects() {
			require.NoError(t, object.Close())
		}
		require.True(t, isMapped(t, first))
		require.NoError(t, server.av.Remove(server.peer))
	}
	require.False(t, isMapped(t, first))
}

func TestShmKeepsABufferThatThePeerMayStillFill(t *testing.T) {
	a, b := newPair(t, shm)
	a.greet()
	buffer := new([70_000]byte)
	watched := weak.Make(buffer)
	a.other = nil // so that the read stays unfinished
	require.NoError(t, a.Read(Bytes(buffer[:]), a.peer, b.expose(make([]byte, len(buffer)), mr.RemoteRead).Remote(0), 1))
	require.NoError(t, a.Close())
	require.ErrorIs(t, a.next().Err, ErrCanceled)
	runtime.GC()
	require.NotNil(t, watched.Value())

	require.NoError(t, b.Close())
	runtime.GC()
	require.Nil(t, watched.Value())
}

func TestLongMessageIsTruncatedWithoutCrossMemoryAttach(t *testing.T) {
	if alone(t, "FI_SHM_DISABLE_CMA=1") {
		testTruncation(t, Query{Provider: "shm"})
	}
}
