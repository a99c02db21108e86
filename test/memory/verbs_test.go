//go:build linux && cgo

package memory

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/memmon"
	"github.com/weft/weft/mr"
	"github.com/weft/weft/verbs"
)

func openVerbs(t testing.TB) (verbs.Location, *verbs.Device, *verbs.PD) {
	location, err := verbs.Locate(deviceAddress(t).Addr())
	require.NoError(t, err)
	card := kept(verbs.Open(location.Device.Name))(t)
	return location, card, kept(card.NewPD())(t)
}

func openVerbsDomain(t testing.TB) mr.Registrar {
	_, _, pd := openVerbs(t)
	return pd
}

func connectVerbs(t testing.TB, target []byte) *device {
	ctx := patiently(t)
	location, card, pd := openVerbs(t)
	cq := kept(card.NewCQ(16))(t)
	config := verbs.QPConfig{SendCQ: cq, Port: location.Port.Number, SendDepth: 4, RecvDepth: 4}
	pair := []*verbs.QP{kept(pd.NewQP(config))(t), kept(pd.NewQP(config))(t)}
	for i, qp := range pair {
		peer, err := pair[1-i].Peer(location.GID)
		require.NoError(t, err)
		require.NoError(t, qp.Connect(peer, verbs.Path{Source: location.GID}))
	}

	remote := kept(pd.Register(target, mr.RemoteRead|mr.RemoteWrite))(t).Remote()
	return &device{pd, target, func(local []byte, keys mr.Keys, read bool) {
		request := verbs.SendRequest{
			Op: verbs.Write, Flags: verbs.Signal, Remote: remote,
			Local: verbs.Buffer{Addr: uint64(memmon.RangeOf(local).Start), Len: uint32(len(local)), Key: uint32(keys.Local)},
		}
		if read {
			request.Op = verbs.Read
		}
		_, err := pair[0].PostSend([]verbs.SendRequest{request})
		require.NoError(t, err)
		var done [1]verbs.Completion
		_, err = cq.Wait(ctx, done[:])
		require.NoError(t, err)
		require.NoError(t, done[0].Err())
	}}
}
