package verbs

import (
	"errors"
	"net"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/rdmatest"
	"github.com/weft/weft/internal/sysfstest"
	"github.com/weft/weft/mr"
)

func TestRDMAWindows(t *testing.T) {
	revocations := map[string]struct {
		kind   WindowType
		revoke func(a, b *node, w *Window, granted Remote)
	}{
		"type 1 bound again": {WindowType1, func(_, b *node, w *Window, _ Remote) {
			_, err := w.Bind(b.qp, 0, 4096, 64, mr.RemoteWrite)
			require.NoError(b.t, err)
			b.succeed(BindDone)
		}},
		"type 2 by its owner": {WindowType2, func(_, b *node, _ *Window, granted Remote) {
			require.NoError(b.t, b.do(SendRequest{Op: Invalidate, Remote: granted}))
		}},
		"type 2 by the peer": {WindowType2, func(a, b *node, _ *Window, granted Remote) {
			b.receive(RecvRequest{})
			require.NoError(a.t, a.do(SendRequest{Op: SendInvalidate, Remote: granted}))
			if key, reported := b.succeed(Received).Invalidated(); reported {
				require.Equal(b.t, granted.Key, key)
			}
		}},
		"by closing the region": {WindowType2, func(_, b *node, _ *Window, _ Remote) { require.NoError(b.t, b.region.Close()) }},
	}
	for name, test := range revocations {
		t.Run(name, func(t *testing.T) {
			a, b := newPair(t, QPConfig{})
			w := rdmatest.Own(b.region.NewWindow(test.kind))(t)
			_, err := w.Bind(b.qp, 0, 1<<17, 1, mr.RemoteWrite)
			require.ErrorIs(t, err, syscall.EINVAL)
			granted, err := w.Bind(b.qp, 5, 128, 64, mr.RemoteWrite)
			require.NoError(t, err)
			require.EqualValues(t, 5, b.succeed(BindDone).ID)

			write := SendRequest{Op: Write, Local: a.region.Buffer(0, 64), Remote: granted}
			want := string(a.fill(1)[:64])
			require.NoError(t, a.do(write))
			test.revoke(a, b, w, granted)
			a.fill(2)
			require.ErrorIs(t, a.do(write), mr.ErrAccess)
			require.Equal(t, want, string(b.region.Bytes()[128:192]))
		})
	}
}

func TestRDMARegistrarTakesAReadOnlyMapping(t *testing.T) {
	a, b := newPair(t, QPConfig{})
	mapping, err := unix.Mmap(-1, 0, 4096, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, unix.Munmap(mapping)) })
	copy(mapping, "weights")
	require.NoError(t, unix.Mprotect(mapping, unix.PROT_READ))

	var registrar mr.Registrar = b.pd
	_, err = registrar.RegisterMemory(mr.Memory{Host: mapping}, mr.RemoteWrite)
	require.ErrorIs(t, err, syscall.EFAULT)
	keys := rdmatest.Own(registrar.RegisterMemory(mr.Memory{Host: mapping}, mr.RemoteRead))(t).Keys()
	require.NoError(t, a.do(SendRequest{Op: Read, Local: a.region.Buffer(0, 7), Remote: Remote{Addr: keys.Base, Key: uint32(keys.Remote)}}))
	require.Equal(t, "weights", string(a.region.Bytes()[:7]))
}

func TestRDMARegisterRefusals(t *testing.T) {
	n := newNode(t, QPConfig{})
	_, err := n.pd.Register(nil, mr.Local)
	require.ErrorIs(t, err, syscall.EINVAL)
	_, err = n.pd.Register(make([]byte, 8), 0x80)
	require.ErrorIs(t, err, syscall.EINVAL)
	_, err = n.pd.Register(make([]byte, 8), mr.RemoteWrite, ReadOnly)
	require.ErrorIs(t, err, syscall.EINVAL)
	_, err = n.pd.RegisterMemory(mr.Memory{GPU: &mr.GPUMemory{Len: 4096, DMABuf: -1}}, mr.Local)
	require.ErrorIs(t, err, errors.ErrUnsupported)
	_, err = n.pd.RegisterDMABuf(DMABuf{FD: n.cq.FD(), Len: 4096}, mr.Local)
	require.Error(t, err, "that descriptor is no dmabuf")

	if region, err := n.pd.Register(make([]byte, 8), mr.Local, OnDemand); n.at.Device.OnDemand {
		rdmatest.Own(region, err)(t)
	} else {
		require.ErrorIs(t, err, errors.ErrUnsupported)
	}
	rdmatest.Own(n.pd.Register(make([]byte, 8), mr.RemoteWrite, RelaxedOrdering))(t)

	require.NoError(t, n.pd.Close())
	_, err = n.pd.Register(make([]byte, 8), mr.Local)
	require.ErrorIs(t, err, net.ErrClosed)
	runtime.GC() // a pin that a failure had left behind would panic here
	runtime.GC()
}

// nvidia-peermem takes a device pointer through the call for host memory, so that can stand in.
func TestRDMAGPUMemoryWithoutADMABuf(t *testing.T) {
	a, b := newPair(t, QPConfig{})
	host := sysfstest.New(t)
	host.Write("version", "550.54")
	defer func(files []string) { peerMemoryVersions = files }(peerMemoryVersions)
	peerMemoryVersions = []string{host.Root + "/version"}

	for _, dmabuf := range []int{-1, b.cq.FD()} { // none, and one that the device refuses
		gpu := &mr.GPUMemory{Addr: uintptr(b.region.Keys().Base), Len: 4096, DMABuf: dmabuf}
		keys := rdmatest.Own(b.pd.Registrar(RelaxedOrdering).RegisterMemory(mr.Memory{GPU: gpu}, mr.RemoteRead))(t).Keys()
		want := b.fill(byte(dmabuf))[:4096]
		require.NoError(t, a.do(SendRequest{Op: Read, Local: a.region.Buffer(0, 4096), Remote: Remote{Addr: keys.Base, Key: uint32(keys.Remote)}}))
		require.Equal(t, want, a.region.Bytes()[:4096])
	}
}
