package endpoint

import (
	"context"
	"net"
)

// A Network has an endpoint's DialStream and ListenStream under the signatures of package net, for
// code that takes a dial function, a dialer or a listen function. Its errors are [*net.OpError].
//
// The network must be "tcp", "tcp4" or "tcp6". It is that of the handshake, and does not limit the path.
type Network struct{ endpoint *Endpoint }

// Network returns e with the signatures of package net.
func (e *Endpoint) Network() Network { return Network{e} }

// Dial is like [net.Dial].
func (n Network) Dial(network, addr string) (net.Conn, error) {
	return n.DialContext(context.Background(), network, addr)
}

// DialContext is like [net.Dialer.DialContext].
func (n Network) DialContext(ctx context.Context, network, addr string) (net.Conn, error) {
	if err := checkNetwork("dial", network); err != nil {
		return nil, err
	}
	c, err := n.endpoint.dial(ctx, network, addr, true)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: wrap("dial", addr, err)}
	}
	return newStream(c), nil
}

// Listen is like [net.Listen].
func (n Network) Listen(network, addr string) (net.Listener, error) {
	if err := checkNetwork("listen", network); err != nil {
		return nil, err
	}
	l, err := n.endpoint.listen(network, addr, true)
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: network, Err: wrap("listen", addr, err)}
	}
	return streamListener{l}, nil
}

func checkNetwork(op, network string) error {
	if network == "tcp" || network == "tcp4" || network == "tcp6" {
		return nil
	}
	return &net.OpError{Op: op, Net: network, Err: net.UnknownNetworkError(network)}
}
