package handshake

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
)

func verifiesItself(config *tls.Config) bool {
	return config.VerifyPeerCertificate != nil || config.VerifyConnection != nil
}

// CheckTLS refuses a configuration that has no certificate or would not verify a listener's.
func CheckTLS(config *tls.Config) error {
	switch {
	case len(config.Certificates) == 0 && config.GetCertificate == nil && config.GetClientCertificate == nil && config.GetConfigForClient == nil:
		return errors.New("HandshakeTLS has no certificate, and both sides must show one: set Certificates")
	case config.InsecureSkipVerify && !verifiesItself(config):
		return errors.New("HandshakeTLS would not verify the peer: clear InsecureSkipVerify, or set VerifyConnection")
	case config.ClientAuth != tls.NoClientCert || config.ClientCAs != nil:
		return CheckListenerTLS(config)
	}
	return nil
}

// CheckListenerTLS refuses a configuration that would not verify a dialer's certificate.
func CheckListenerTLS(config *tls.Config) error {
	if config.GetConfigForClient != nil { // what it returns is checked instead
		return nil
	}
	return checkClientAuth(config)
}

func checkClientAuth(config *tls.Config) error {
	if config.ClientAuth == tls.RequireAndVerifyClientCert && config.ClientCAs != nil ||
		(config.ClientAuth == tls.RequireAnyClientCert || config.ClientAuth == tls.RequireAndVerifyClientCert) && verifiesItself(config) {
		return nil
	}
	return errors.New("HandshakeTLS would not verify those who dial: set ClientAuth to tls.RequireAndVerifyClientCert, and ClientCAs")
}

func secure(ctx context.Context, raw net.Conn, config *Config) (*tls.Conn, error) {
	settings := config.TLS.Clone()
	settings.MinVersion = max(settings.MinVersion, tls.VersionTLS12)
	var conn *tls.Conn
	if config.Dialer {
		if settings.ServerName == "" {
			settings.ServerName = config.Host
		}
		conn = tls.Client(raw, settings)
	} else {
		settings.GetConfigForClient = func(hello *tls.ClientHelloInfo) (chosen *tls.Config, err error) {
			if choose := config.TLS.GetConfigForClient; choose != nil {
				if chosen, err = choose(hello); err != nil {
					return nil, err
				}
			}
			return chosen, checkClientAuth(cmp.Or(chosen, config.TLS))
		}
		conn = tls.Server(raw, settings)
	}
	return conn, conn.HandshakeContext(ctx)
}
