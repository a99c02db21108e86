package harness

import (
	"net"

	"github.com/stretchr/testify/require"
)

// A Stream is what weft's and package net's have in common.
type Stream interface {
	net.Conn
	CloseWrite() error
}

// ListenStream listens for streams on Host, by plain TCP if this side has no endpoint. It returns the address.
func (s *Side) ListenStream() string {
	s.Helper()
	listen := net.Listen
	if s.Endpoint != nil {
		listen = s.Endpoint.Network().Listen
	}
	l, err := listen("tcp", net.JoinHostPort(s.Host, "0"))
	require.NoError(s, err)
	s.Cleanup(func() { _ = l.Close() }) // perhaps again
	s.StreamListener = l
	return l.Addr().String()
}

// DialStream connects to a ListenStream.
func (s *Side) DialStream(addr string) Stream {
	s.Helper()
	if s.Endpoint == nil {
		return s.keepStream(net.Dial("tcp", addr))
	}
	return s.keepStream(s.Endpoint.Network().Dial("tcp", addr))
}

// AcceptStream takes the next stream.
func (s *Side) AcceptStream() Stream {
	s.Helper()
	return s.keepStream(s.StreamListener.Accept())
}

func (s *Side) keepStream(conn net.Conn, err error) Stream {
	s.Helper()
	require.NoError(s, err)
	s.Cleanup(func() { _ = conn.Close() }) // perhaps again
	s.Stream = conn.(Stream)
	return s.Stream
}

var (
	listenStream = NewFunc(func(s *Side, _ None) string {
		if s.StreamListener == nil {
			return s.ListenStream()
		}
		return s.StreamListener.Addr().String()
	})
	dialStream   = NewProc(func(s *Side, addr string) { s.DialStream(addr) })
	acceptStream = NewStep(func(s *Side) { s.AcceptStream() })
)

// ListenStream returns the address of the peer's listener for streams, and makes one if there is none.
func (p *Peer) ListenStream() string { return listenStream.On(p, None{}) }

// DialStream is Side.DialStream in the peer.
func (p *Peer) DialStream(addr string) { dialStream.On(p, addr) }

// AcceptStream is Side.AcceptStream in the peer.
func (p *Peer) AcceptStream() { acceptStream.On(p, None{}) }
