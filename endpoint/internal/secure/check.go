package secure

import (
	"crypto/tls"
	"fmt"
)

func verifiesItself(config *tls.Config) bool {
	return config.VerifyPeerCertificate != nil || config.VerifyConnection != nil
}

// Check refuses a configuration that has no certificate or would not verify a listener's.
func (p Policy) Check() error {
	switch config := p.Config; {
	case p.Level == None:
	case len(config.Certificates) == 0 && config.GetCertificate == nil && config.GetClientCertificate == nil && config.GetConfigForClient == nil:
		return fmt.Errorf("%v has no certificate, and both sides must show one: set Certificates", p.Level)
	case config.InsecureSkipVerify && !verifiesItself(config):
		return fmt.Errorf("%v would not verify the peer: clear InsecureSkipVerify, or set VerifyConnection", p.Level)
	case config.ClientAuth != tls.NoClientCert || config.ClientCAs != nil:
		return p.CheckListener()
	}
	return nil
}

// CheckListener refuses a configuration that would not verify a dialer's certificate.
func (p Policy) CheckListener() error {
	if p.Level == None || p.Config.GetConfigForClient != nil { // what that returns is checked instead
		return nil
	}
	return p.checkClientAuth(p.Config)
}

func (p Policy) checkClientAuth(config *tls.Config) error {
	if config.ClientAuth == tls.RequireAndVerifyClientCert && config.ClientCAs != nil ||
		(config.ClientAuth == tls.RequireAnyClientCert || config.ClientAuth == tls.RequireAndVerifyClientCert) && verifiesItself(config) {
		return nil
	}
	return fmt.Errorf("%v would not verify those who dial: set ClientAuth to tls.RequireAndVerifyClientCert, and ClientCAs", p.Level)
}
