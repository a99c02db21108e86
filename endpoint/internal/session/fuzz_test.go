package session

import (
	"bytes"
	"context"
	"encoding/binary"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/endpoint/internal/wire"
	"github.com/weft/weft/internal/registry"
	"github.com/weft/weft/mr"
)

// marker stands in a fuzzed frame for the region's id, which no fuzzer would guess.
const marker = 0x4e4f4947_45525f41

// Whatever a peer sends, to a session with calls of every kind in progress, there is no panic or
// hang, and nothing is written outside the region and those calls' buffers.
func FuzzFrames(f *testing.F) {
	record := func(kind wire.Kind, payload string, args ...uint64) []byte {
		var all wire.Args
		copy(all[:], args)
		return wire.Append(nil, kind, &all, []byte(payload))
	}
	for kind := wire.Untagged; kind <= wire.Bye; kind++ {
		f.Add(record(kind, "", 1, 0, 8, 1), record(kind, "", marker, 8, 8, 2))
	}
	f.Add(record(wire.Put, "12345678", marker, 60), record(wire.Put, "12345678", marker, 1<<64-4))
	f.Add(record(wire.Begin, "", 1, 0, 8), append(record(wire.More, "1234"), record(wire.Abort, "")...))
	f.Add(record(wire.Offer, "", 1, 0, 16, 7), append(record(wire.Data, "0123456789abcdef"), record(wire.Withdraw, "", 7)...))
	f.Add(record(wire.Offer, "", 2, 5, 1<<62, 7), record(wire.Fin, ""))

	large := make([]byte, eagerSize+1)
	f.Fuzz(func(t *testing.T, first, second []byte) {
		table, peer := registry.NewTable(), registry.NewTable()
		link, far := newPipes(shapes["tails"])
		s := side{start(t, link, table, peer.Owner(), time.Minute), table, link}
		memory := make([]byte, 4*64)
		_, mine := s.expose(t, memory[64:128])
		_, theirs := side{table: peer}.expose(t, make([]byte, 64))
		id, _, err := registry.Locate(&mine, table.Owner(), 0, mr.Local)
		require.NoError(t, err)

		batch := s.NewBatch()
		batch.add(wire.Untagged, mr.Remote{}, large)
		batch.add(wire.Get, theirs, memory[128:144])
		batch.add(wire.Put, theirs, memory[:8])
		require.NoError(t, batch.Start(true))
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		link.locked(func() {
			for _, frame := range [][]byte{first, second} {
				frame = bytes.ReplaceAll(frame, binary.LittleEndian.AppendUint64(nil, marker), binary.LittleEndian.AppendUint64(nil, uint64(id)))
				if len(frame) > 0 {
					link.inbound = append(link.inbound, packet{frame: frame})
				}
			}
			link.notify()
		})
		_, _, _ = s.Recv(ctx, untagged, memory[144:192])
		require.NoError(t, far.Close())
		_ = batch.Wait(t.Context())
		_ = s.Close()
		require.Equal(t, make([]byte, 64), memory[:64])
		require.Equal(t, make([]byte, 64), memory[192:])
	})
}
