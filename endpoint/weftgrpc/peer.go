package weftgrpc

import (
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"

	"github.com/weft/weft/endpoint"
)

// securityOf is NoSecurity unless Config.TLS is set: the handshake's TLS says who the peer is, and protects no later byte.
func securityOf(conn *endpoint.Conn) credentials.SecurityLevel {
	if conn.Private() {
		return credentials.PrivacyAndIntegrity
	}
	return credentials.NoSecurity
}

// peerOf describes the other end of conn.
func peerOf(conn *endpoint.Conn) *peer.Peer {
	p := &peer.Peer{Addr: conn.RemoteAddr(), LocalAddr: conn.LocalAddr()}
	state, ok := conn.TLSState()
	if !ok {
		return p
	}
	info := credentials.TLSInfo{State: state, CommonAuthInfo: credentials.CommonAuthInfo{SecurityLevel: securityOf(conn)}}
	if chain := state.PeerCertificates; len(chain) > 0 && len(chain[0].URIs) == 1 {
		if id := chain[0].URIs[0]; id.Scheme == "spiffe" && id.Host != "" && id.Path != "" && id.User == nil {
			info.SPIFFEID = id
		}
	}
	p.AuthInfo = info
	return p
}
