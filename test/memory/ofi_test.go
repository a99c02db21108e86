//go:build linux && cgo

package memory

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/mr"
	"github.com/weft/weft/ofi"
)

// findOFI returns what to listen on or, given a destination, to connect from.
func findOFI(t testing.TB, destination ofi.Address) *ofi.Info {
	discovery, err := ofi.Discover(ofi.Query{
		Provider: "verbs", Type: ofi.MSG, Caps: ofi.CapMsg | ofi.CapRMA,
		Source: ofi.IPAddress(deviceAddress(t)), Destination: destination, TxSize: 16, RxSize: 16,
	})
	require.NoError(t, err)
	return discovery.Found[0]
}

func openOFI(t testing.TB) (*ofi.Fabric, *ofi.Domain) {
	fabric := kept(ofi.OpenFabric(findOFI(t, nil)))(t)
	return fabric, kept(fabric.OpenDomain(ofi.DomainConfig{}))(t)
}

func openOFIDomain(t testing.TB) mr.Registrar {
	_, domain := openOFI(t)
	return domain
}

func connectOFI(t testing.TB, target []byte) *device {
	ctx := patiently(t)
	fabric, passive := openOFI(t)
	events := kept(fabric.OpenEQ(ofi.EQConfig{}))(t)
	await := func(kind ofi.EventKind) ofi.Event {
		event, err := events.Wait(ctx)
		require.NoError(t, err)
		require.Equal(t, kind, event.Kind, "%+v", event)
		return event
	}
	address, err := kept(fabric.Listen(nil, events))(t).Name()
	require.NoError(t, err)
	active := kept(fabric.OpenDomain(ofi.DomainConfig{Info: findOFI(t, address)}))(t)
	cq, passiveCQ := kept(active.OpenCQ(ofi.CQConfig{Size: 64}))(t), kept(passive.OpenCQ(ofi.CQConfig{Size: 64}))(t)
	client := kept(active.OpenEndpoint(ofi.EndpointConfig{CQ: cq, EQ: events}))(t)
	require.NoError(t, client.Connect(address, nil))
	server := kept(passive.OpenEndpoint(ofi.EndpointConfig{CQ: passiveCQ, EQ: events, Request: await(ofi.EventRequest).Request}))(t)
	require.NoError(t, server.Accept(nil))
	await(ofi.EventConnected)
	await(ofi.EventConnected)

	remote := kept(passive.Register(target, mr.RemoteRead|mr.RemoteWrite))(t).Remote(0)
	return &device{active, target, func(local []byte, keys mr.Keys, read bool) {
		post := client.Write
		if read {
			post = client.Read
		}
		require.NoError(t, post(ofi.Registered(local, keys.Local), 0, remote, 1))
		var done [1]ofi.Completion
		_, err := cq.Wait(ctx, done[:])
		require.NoError(t, err)
		require.NoError(t, done[0].Err)
	}}
}
