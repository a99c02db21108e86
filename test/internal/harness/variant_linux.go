package harness

import (
	"context"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/internal/certtest"
)

// These follow "socket" or Rails in a transport's name. Side.Transport is the name without them.
const (
	// TLS sets Config.TLS.
	TLS = "+tls"
	// Wrapped has Dial and Listen hide each socket in another type.
	Wrapped = "+wrapped"
)

// A Variant says which of those a test has.
type Variant struct{ TLS, Wrapped bool }

func splitVariant(name string) (transport string, v Variant) {
	name, v.TLS = strings.CutSuffix(name, TLS)
	name, v.Wrapped = strings.CutSuffix(name, Wrapped)
	return name, v
}

func (v Variant) suffix() (s string) {
	if v.Wrapped {
		s += Wrapped
	}
	if v.TLS {
		s += TLS
	}
	return s
}

// AndTLS adds socket+tls to transports, if they have socket.
func AndTLS(transports []string) []string {
	if slices.Contains(transports, "socket") {
		return append(slices.Clip(transports), "socket"+TLS)
	}
	return transports
}

// HostTestsRunOnTLS applies AndTLS in OnHost. Set it before the tests start.
var HostTestsRunOnTLS bool

// withChosenVariant gives every socket among transports the suffix in WEFT_SOCKET, if that is set.
func withChosenVariant(transports []string) (changed []string) {
	suffix := os.Getenv("WEFT_SOCKET")
	if suffix == "" {
		return transports
	}
	for _, name := range transports {
		if name, _ = splitVariant(name); name == "socket" || name == Rails {
			name += suffix
		}
		if !slices.Contains(changed, name) {
			changed = append(changed, name)
		}
	}
	return changed
}

func (v Variant) apply(c endpoint.Config) endpoint.Config {
	if v.TLS {
		c.TLS = certtest.Config("harness")
	}
	if v.Wrapped {
		c.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
			return wrap(new(net.Dialer).DialContext(ctx, network, addr))
		}
	}
	return c
}

type wrappedConn struct{ *net.TCPConn }

func wrap(conn net.Conn, err error) (net.Conn, error) {
	if err != nil {
		return nil, err
	}
	return wrappedConn{conn.(*net.TCPConn)}, nil
}

type wrappedListener struct{ net.Listener }

func (l wrappedListener) Accept() (net.Conn, error) { return wrap(l.Listener.Accept()) }

func (v Variant) listen(e *endpoint.Endpoint, addr string) (*endpoint.Listener, error) {
	if !v.Wrapped {
		return e.Listen(addr)
	}
	l, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, err
	}
	return e.ListenOn(wrappedListener{l})
}
