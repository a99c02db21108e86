package streams

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"

	"github.com/stretchr/testify/require"

	h "github.com/weft/weft/test/internal/harness"
)

type site struct {
	Addr, URL   string
	Certificate []byte
}

func newSite(s *h.Side) *httptest.Server {
	server := &httptest.Server{Listener: listen(s), Config: &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body) // the client notices any failure
			_, _ = io.Copy(w, io.LimitReader(bytes.NewReader(body), int64(len(body))))
		}),
	}}
	s.Cleanup(server.Close)
	return server
}

var plainSite = h.NewFunc(func(s *h.Side, _ h.None) site {
	server := newSite(s)
	server.Start()
	return site{URL: server.URL}
})

var secureSite = h.NewFunc(func(s *h.Side, _ h.None) site {
	server := newSite(s)
	server.EnableHTTP2 = true
	server.StartTLS()
	return site{server.Listener.Addr().String(), server.URL, server.Certificate().Raw}
})

func (s site) trust(t *h.Test) *tls.Config {
	certificate, err := x509.ParseCertificate(s.Certificate)
	require.NoError(t, err)
	config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: certificate.DNSNames[0]}
	config.RootCAs.AddCert(certificate)
	return config
}

func post(t *h.Test, url string, config *tls.Config, protocol string) {
	client := &http.Client{Transport: &http.Transport{
		DialContext:     func(ctx context.Context, _, addr string) (net.Conn, error) { return t.Endpoint.DialStream(ctx, addr) },
		TLSClientConfig: config, ForceAttemptHTTP2: true,
	}}
	defer client.CloseIdleConnections()
	sizes := []int{0, 1, 5000, bulk / 4, 100}
	for _, size := range sizes {
		response, err := client.Post(url, "application/octet-stream", bytes.NewReader(h.Seed(size).Bytes(size)))
		require.NoError(t, err)
		require.Equal(t, protocol, response.Proto)
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		h.Equal(t, h.Seed(size).Bytes(size), body)
	}
	connections := int(t.Endpoint.Stats().Transports[t.Transport].Connected)
	require.True(t, connections > 0 && connections < len(sizes), "%d connections: none was kept alive", connections)
}

func http1(t *h.Test) {
	site, _ := start(t, plainSite)
	post(t, site.URL, nil, "HTTP/1.1")
}

func http2OverTLS(t *h.Test) {
	site, _ := start(t, secureSite)
	post(t, site.URL, site.trust(t), "HTTP/2.0")
}

// plainTLS reads up to the close_notify that the server sends just before it closes the stream.
func plainTLS(t *h.Test) {
	site, _ := start(t, secureSite)
	conn, body := tls.Client(dial(t, site.Addr), site.trust(t)), h.Seed(4).Bytes(100_000)
	_, err := fmt.Fprintf(conn, "POST / HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
	require.NoError(t, err)
	reply, err := io.ReadAll(conn)
	require.NoError(t, err)
	_, got, _ := bytes.Cut(reply, []byte("\r\n\r\n"))
	h.Equal(t, body, got)
}
