package mr_test

import (
	"encoding/json"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/registry"
	"github.com/weft/weft/mr"
)

func handleAndText(t testing.TB) (mr.Remote, []byte) {
	region, err := registry.NewTable().Register(make([]byte, 100), mr.RemoteRead)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, region.Close()) })
	handle := region.Remote().Slice(10, 20)
	text, err := handle.MarshalText()
	require.NoError(t, err)
	return handle, text
}

func TestRemoteTravelsInJSON(t *testing.T) {
	handle, _ := handleAndText(t)
	type request struct{ Buffer mr.Remote }
	text, err := json.Marshal(request{handle})
	require.NoError(t, err)
	var got request
	require.NoError(t, json.Unmarshal(text, &got))
	require.Equal(t, handle, got.Buffer)
}

func TestRemoteStaysOutOfLogs(t *testing.T) {
	handle, text := handleAndText(t)
	var log strings.Builder
	slog.New(slog.NewJSONHandler(&log, nil)).Info("put", "to", handle)
	require.Contains(t, log.String(), handle.String())
	require.NotContains(t, log.String(), string(text))
}

func FuzzRemoteText(f *testing.F) {
	handle, text := handleAndText(f)
	f.Add(text)
	f.Add(text[1:])
	f.Add([]byte("not base64!"))
	f.Fuzz(func(t *testing.T, text []byte) {
		got := handle
		if got.UnmarshalText(text) != nil {
			require.Zero(t, got)
			return
		}
		text, err := got.MarshalText()
		require.NoError(t, err)
		var again mr.Remote
		require.NoError(t, again.UnmarshalText(text))
		require.Equal(t, got, again)
	})
}
