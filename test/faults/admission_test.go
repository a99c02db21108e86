//go:build linux

package faults

import (
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"io"
	"math/big"
	"net"
	"net/netip"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/internal/rdmatest"
	"github.com/weft/weft/ofi"
	"github.com/weft/weft/test/internal/harness"
)

var admissionTests = []func(*Test){onlyCertifiedPeersGetIn, slowClientsHoldUpNobody}

func TestAdmission(t *testing.T) {
	harness.OnHost(t, admissionTests...)
	harness.On(t, harness.Only("ofi/tcp"), providersPortAdmitsNoStranger)
	harness.On(t, harness.Only("socket"), weakConfigurationsAreRefused)
}

func TestRDMAAdmission(t *testing.T) { harness.OnCards(t, admissionTests...) }

// An identity is the same in every process, since its keys come from its names.
type identity struct {
	Name, Issuer string
	Expired      bool
}

const ours = "our authority"

func keyOf(name string) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(fmt.Appendf(nil, "%32s", name))
}

func (id identity) certificate(s *Side) tls.Certificate {
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: id.Name}, IPAddresses: []net.IP{net.ParseIP(s.Host)},
		NotAfter: time.Now().Add(time.Hour), IsCA: id.Name == id.Issuer, BasicConstraintsValid: true,
	}
	if id.Expired {
		template.NotAfter = time.Now().Add(-time.Hour)
	}
	issuer := &x509.Certificate{Subject: pkix.Name{CommonName: id.Issuer}}
	der, err := x509.CreateCertificate(nil, template, issuer, keyOf(id.Name).Public(), keyOf(id.Issuer))
	require.NoError(s, err)
	leaf, err := x509.ParseCertificate(der)
	require.NoError(s, err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: keyOf(id.Name), Leaf: leaf}
}

// config trusts our authority alone.
func (id identity) config(s *Side) endpoint.Config {
	trusted := x509.NewCertPool()
	trusted.AddCert(identity{Name: ours, Issuer: ours}.certificate(s).Leaf)
	config := s.Expand(patient)
	config.TLS, config.HandshakeTLS = nil, &tls.Config{
		Certificates: []tls.Certificate{id.certificate(s)}, RootCAs: trusted, ClientCAs: trusted, ClientAuth: tls.RequireAndVerifyClientCert,
	}
	return config
}

var (
	listenAs = harness.NewFunc(func(s *Side, id identity) string {
		s.OpenWith(id.config(s))
		return s.Listen()
	})
	acceptName = harness.NewFunc(func(s *Side, _ None) string { return peerName(s, s.Accept()) })
)

func peerName(s *Side, conn *endpoint.Conn) string {
	state, ok := conn.TLSState()
	require.True(s, ok)
	return state.PeerCertificates[0].Subject.CommonName
}

func securePeer(t *Test) (peer *harness.Peer, addr string) {
	peer = t.Spawn(harness.Process{})
	t.OpenWith(identity{Name: "client", Issuer: ours}.config(t.Side))
	return peer, listenAs.On(peer, identity{Name: "server", Issuer: ours})
}

func onlyCertifiedPeersGetIn(t *Test) {
	peer, addr := securePeer(t)
	certified := t.Endpoint
	showing := func(certificate tls.Certificate) endpoint.Config {
		config := identity{Name: "intruder", Issuer: ours}.config(t.Side)
		config.HandshakeTLS.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &certificate, nil }
		return config
	}
	stolen := identity{Name: "client", Issuer: ours}.certificate(t.Side)
	stolen.PrivateKey = keyOf("intruder")
	refused := map[string]endpoint.Config{
		"no TLS":         t.Expand(Config{}),
		"no certificate": showing(tls.Certificate{}),
		"self-signed":    showing(identity{Name: "intruder", Issuer: "intruder"}.certificate(t.Side)),
		"another issuer": showing(identity{Name: "intruder", Issuer: "another authority"}.certificate(t.Side)),
		"expired":        showing(identity{Name: "intruder", Issuer: ours, Expired: true}.certificate(t.Side)),
		"not its key":    showing(stolen),
	}
	for name, config := range refused {
		_, err := t.OpenWith(config).Dial(t.Ctx, addr)
		require.Error(t, err, name)
		require.NoError(t, t.Endpoint.Close())
	}
	t.Eventually("all count as refused", func() bool { return peer.Stats().Refused == uint64(len(refused)) })
	require.Zero(t, peer.Stats().Transports[t.Transport].Connected)

	t.Endpoint = certified
	require.Equal(t, "server", peerName(t.Side, t.Dial(addr)))
	require.Equal(t, "client", acceptName.On(peer, None{}))
	require.Equal(t, t.Transport, t.Conn.Path().Transport)
	t.Works(peer)

	_, err := certified.Dial(t.Ctx, listenAs.On(peer, identity{Name: "impostor", Issuer: "another authority"}))
	require.ErrorAs(t, err, new(x509.UnknownAuthorityError))
}

func weakConfigurationsAreRefused(t *Test) {
	for name, weaken := range map[string]func(*tls.Config){
		"no certificate":        func(c *tls.Config) { c.Certificates = nil },
		"no check of listener":  func(c *tls.Config) { c.InsecureSkipVerify = true },
		"no client auth":        func(c *tls.Config) { c.ClientAuth = tls.NoClientCert },
		"nothing about dialers": func(c *tls.Config) { c.ClientAuth, c.ClientCAs = tls.NoClientCert, nil },
		"optional certificate":  func(c *tls.Config) { c.ClientAuth = tls.VerifyClientCertIfGiven },
		"any certificate":       func(c *tls.Config) { c.ClientAuth = tls.RequireAnyClientCert },
		"any public authority":  func(c *tls.Config) { c.ClientCAs = nil },
	} {
		config := identity{Name: "server", Issuer: ours}.config(t.Side)
		weaken(config.HandshakeTLS)
		e, err := endpoint.Open(config)
		if err == nil { // good enough to dial with
			_, err = e.Listen("127.0.0.1:0")
			require.NoError(t, e.Close())
		}
		require.ErrorContains(t, err, "HandshakeTLS", name)
	}
}

const secureGreeting = "weft\x04\x00\x01\r\n"

func slowClientsHoldUpNobody(t *Test) {
	peer, addr := securePeer(t)
	for i := range 60 { // each stops at some point up to the middle of a TLS record
		_, err := io.WriteString(t.DialTCP(addr), (secureGreeting + "\x16\x03\x01\x02\x00\x01")[:i%16])
		require.NoError(t, err)
	}
	t.Dial(addr)
	require.Equal(t, "client", acceptName.On(peer, None{}))
	t.Works(peer)
	require.Zero(t, peer.Stats().Refused)

	t.Open(harness.Impatient)
	silent := t.DialTCP(t.Listen())
	require.NoError(t, t.Promptly(harness.Impatient.PeerTimeout, func() error {
		_, err := io.Copy(io.Discard, silent)
		return err
	}), "a silent client is dropped in the end")
}

// knock asks the provider's port for a connection in its own protocol, but with the wrong ticket.
func knock(t *Test, port netip.AddrPort) *ofi.EQ {
	query := ofi.Query{Provider: "tcp", Type: ofi.MSG, Source: ofi.IPAddress(netip.AddrPortFrom(port.Addr(), 0))}
	if version, _ := ofi.LibraryVersion(); !version.AtLeast(1, 18) {
		query.Provider = "net"
	}
	found, err := ofi.Discover(query)
	require.NoError(t, err)
	fabric := rdmatest.Own(ofi.OpenFabric(found.Found[0]))(t.T)
	events := rdmatest.Own(fabric.OpenEQ(ofi.EQConfig{}))(t.T)
	domain := rdmatest.Own(fabric.OpenDomain(ofi.DomainConfig{}))(t.T)
	queue := rdmatest.Own(domain.OpenCQ(ofi.CQConfig{}))(t.T)
	stranger := rdmatest.Own(domain.OpenEndpoint(ofi.EndpointConfig{CQ: queue, EQ: events}))(t.T)
	require.NoError(t, stranger.Connect(ofi.IPAddress(port), make([]byte, 32)))
	for range 10 { // only polling sends the request
		_, err := events.TryWait()
		require.NoError(t, err)
		time.Sleep(time.Millisecond)
	}
	return events
}

// providersPortAdmitsNoStranger gets there first, since the port is open only during a handshake.
func providersPortAdmitsNoStranger(t *Test) {
	peer, addr := securePeer(t)
	known := []netip.AddrPort{netip.MustParseAddrPort(addr)}
	// The start of a request that promises 32 bytes of data.
	header := append([]byte{3, 0, 0, 32}, make([]byte, 28)...)
	var strangers []net.Conn
	var answers *ofi.EQ
	dialSlowly(t, addr, func() {
		for _, port := range peer.Ports() {
			if slices.Contains(known, port) {
				continue
			}
			known = append(known, port)
			for _, junk := range [][]byte{nil, header[:1], header, Seed(1).Bytes(kib)} {
				strangers = append(strangers, t.DialTCP(port.String()))
				_, err := strangers[len(strangers)-1].Write(junk)
				require.NoError(t, err)
			}
			answers = knock(t, port)
		}
	})
	require.Len(t, known, 2, "the provider's port was seen")
	answer, err := answers.Wait(t.Ctx)
	require.NoError(t, err)
	require.Equal(t, ofi.EventError, answer.Kind)
	for _, stranger := range strangers {
		require.NoError(t, stranger.SetDeadline(time.Now().Add(harness.Within(0))))
		n, err := stranger.Read(make([]byte, 1))
		require.Zero(t, n)
		require.NotErrorIs(t, err, os.ErrDeadlineExceeded, "it must have been sent away")
	}
	require.Equal(t, "client", acceptName.On(peer, None{}))
	t.Works(peer)
	require.Equal(t, known[:1], peer.Ports())
	require.NoError(t, t.Conn.Close())
}
