// Package streams tests streams as a net.Conn, and under unmodified gRPC, net/http and crypto/tls,
// on every transport.
package streams
