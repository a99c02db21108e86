// Package secure starts TLS on a connection, with both sides authenticated.
package secure

import (
	"cmp"
	"context"
	"crypto/tls"
	"io"
	"net"
)

// A Level is how much of a connection TLS protects. Its values are on the wire.
type Level uint8

// The levels.
const (
	None Level = iota
	Handshake
	Everything
)

// String names the setting that asks for l.
func (l Level) String() string {
	switch l {
	case None:
		return "no TLS"
	case Handshake:
		return "Config.HandshakeTLS"
	case Everything:
		return "Config.TLS"
	}
	return "an unknown kind of TLS"
}

// A Policy is how one side secures its connections to one peer. The zero Policy does not.
type Policy struct {
	Level  Level
	Config *tls.Config // nil at level None
	Host   string      // as dialled
}

// A Session is a TLS connection whose records can be led another way once its handshake is over.
type Session struct {
	*tls.Conn
	below detour
}

// A detour is a connection whose bytes may go elsewhere.
type detour struct {
	net.Conn
	records io.ReadWriter
}

func (d *detour) Read(p []byte) (int, error)  { return d.records.Read(p) }
func (d *detour) Write(p []byte) (int, error) { return d.records.Write(p) }

// Divert has the session read and write its records there. Only Read and Write may follow.
func (s *Session) Divert(records io.ReadWriter) { s.below = detour{records: records} }

// Start runs TLS's handshake on raw. A listener's session tickets are the last that it sends unasked, so
// the dialer has taken them once it has read anything.
func (p Policy) Start(ctx context.Context, raw net.Conn, dialer bool) (*Session, error) {
	s := &Session{below: detour{raw, raw}}
	settings := adjust(p.Config)
	if dialer {
		settings.ServerName = cmp.Or(settings.ServerName, p.Host)
		s.Conn = tls.Client(&s.below, settings)
	} else {
		settings.GetConfigForClient = p.configFor
		s.Conn = tls.Server(&s.below, settings)
	}
	return s, s.HandshakeContext(ctx)
}

// adjust returns a copy of config that suits a link.
func adjust(config *tls.Config) *tls.Config {
	config = config.Clone()
	config.MinVersion = max(config.MinVersion, tls.VersionTLS12)
	config.Renegotiation = tls.RenegotiateNever // a link cannot wait for a second handshake
	config.DynamicRecordSizingDisabled = true   // a frame is of no use until it is whole
	return config
}

func (p Policy) configFor(hello *tls.ClientHelloInfo) (*tls.Config, error) {
	if choose := p.Config.GetConfigForClient; choose != nil {
		chosen, err := choose(hello)
		if err != nil {
			return nil, err
		}
		if chosen != nil {
			return adjust(chosen), p.checkClientAuth(chosen)
		}
	}
	return nil, p.checkClientAuth(p.Config)
}
