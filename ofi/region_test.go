package ofi

import (
	"errors"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/cgo/fi"
	"github.com/weft/weft/mr"
)

// strictHost returns a shm node that this package takes to need mode.
func strictHost(t *testing.T, mode MRMode) *node {
	info := *find(t, Query{Provider: "shm"})
	info.MRMode |= mode
	return newHost(t, &info).open(EndpointConfig{})
}

func TestRegionsOfAnEndpoint(t *testing.T) {
	a := strictHost(t, MREndpoint)
	memory := mr.Memory{Host: make([]byte, 8)}
	_, err := a.domain.RegisterMemory(memory, mr.Local)
	require.ErrorIs(t, err, errors.ErrUnsupported)
	_, err = a.Registrar().RegisterMemory(memory, mr.Local)
	require.ErrorIs(t, err, syscall.ENOSYS, "shm cannot attach, and that must leak nothing")

	var attachedTo []fi.Endpoint
	attach = func(_ fi.Region, to fi.Endpoint) error { attachedTo = append(attachedTo, to); return nil }
	t.Cleanup(func() { attach = fi.Region.Attach })
	region := kept(a.Registrar().RegisterMemory(memory, mr.RemoteRead))(t).(*Region)
	require.Equal(t, []fi.Endpoint{a.native}, attachedTo)

	sibling := kept(a.domain.OpenEndpoint(EndpointConfig{CQ: a.cq, AV: a.av}))(t)
	require.False(t, a.Registrar() == sibling.Registrar())
	require.ErrorIs(t, sibling.Recv(region.Buffer(0, 8), 0), syscall.EINVAL)

	require.NoError(t, a.Recv(region.Buffer(0, 8), 0))
	require.NoError(t, a.Close())
	require.True(t, region.gate.Closed())
}

func TestLocalModeNeedsRegisteredBuffers(t *testing.T) {
	a, buf := strictHost(t, MRLocal), make([]byte, 8)
	require.ErrorIs(t, a.Recv(Bytes(buf), 0), syscall.EINVAL)
	require.ErrorIs(t, a.Recv(Registered(buf, 0), 0), syscall.EINVAL)
	require.NoError(t, a.Recv(Buffer{}, 0))
	require.True(t, a.Registrar() == mr.Registrar(a.domain))
}

func TestKeysAreRandomAndEnforced(t *testing.T) {
	a, b := newPair(t, tcpQuery(t, MSG, CapRMA))
	target := make([]byte, 8)
	first, second := b.expose(target, mr.RemoteRead), b.expose(target, mr.RemoteRead)
	require.Greater(t, first.Keys().Remote^second.Keys().Remote, uint64(1<<16))
	require.Zero(t, first.Keys().Base, "tcp takes offsets")

	a.post(Op{Kind: OpWrite, Buffer: Bytes([]byte("intruder")), Remote: first.Remote(0), Flags: DeliveryComplete})
	require.Error(t, a.next().Err)
	require.Equal(t, make([]byte, 8), target)
}

func TestIWARPRegionsAreNoSinksUnlessWritable(t *testing.T) {
	d := &Domain{info: &Info{Protocol: fi.ProtocolIWARP}}
	for access, sink := range map[mr.Access]bool{mr.Local: false, mr.RemoteRead: false, mr.RemoteWrite: true} {
		want, err := d.rangeOf(mr.Memory{Host: make([]byte, 8)}, access)
		require.NoError(t, err)
		require.Equal(t, sink, want.Access&fi.Read != 0, access)
	}
}
