package handshake

import (
	"bytes"
	"context"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/endpoint/internal/socket"
	"github.com/weft/weft/internal/registry"
)

func TestPreambleNamesTheMismatch(t *testing.T) {
	for sent, want := range map[string]string{
		"G":                    "does not speak weft",
		"weft\x01\x00\x00\r\n": "version 1",
		"weft\x02\x00\x01\r\n": "HandshakeTLS",
	} {
		err := readPreamble(strings.NewReader(sent), false)
		require.ErrorIs(t, err, ErrIncompatible)
		require.ErrorContains(t, err, want)
	}
	require.ErrorIs(t, readPreamble(strings.NewReader("we"), false), io.ErrUnexpectedEOF)
	require.NoError(t, readPreamble(bytes.NewReader(preamble(true)), true))
}

// Whatever a dialer sends, the listener's handshake ends with a link or an error.
func FuzzListener(f *testing.F) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(f, err)
	defer func() { require.NoError(f, listener.Close()) }()
	transport, err := socket.Open(driver.Options{})
	require.NoError(f, err)
	for _, adopts := range []bool{true, false} {
		script := bytes.NewBuffer(preamble(false))
		offers := []offer{{"socket", []driver.Info{{Dialect: "socket", Adopts: adopts}}}}
		for _, m := range []message{{Hello: &hello{Owner: 1, PeerTimeout: 1, Offers: offers}}, {}, {Problem: "no"}} {
			require.NoError(f, writeMessage(script, m))
		}
		f.Add(script.Bytes())
	}
	f.Add(append(preamble(false), 0xff, 0xff, 0xff, 0xff))

	f.Fuzz(func(t *testing.T, script []byte) {
		dialer, err := net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
		require.NoError(t, err)
		defer func() { _ = dialer.Close() }()
		require.NoError(t, dialer.SetLinger(0))
		raw, err := listener.AcceptTCP()
		require.NoError(t, err)
		go func() {
			_, _ = dialer.Write(script)
			_ = dialer.CloseWrite()
		}()
		result, err := Run(context.Background(), raw, Config{
			PeerTimeout: 100 * time.Millisecond, Table: registry.NewTable(), Transports: []Transport{{"socket", transport}},
		})
		if err != nil {
			require.NotErrorIs(t, err, io.EOF)
			return
		}
		require.True(t, bytes.HasPrefix(script, preamble(false)))
		require.NoError(t, result.Link.Close())
	})
}
