//go:build !linux && !darwin

package socket

import (
	"errors"
	"fmt"
	"net"

	"github.com/weft/weft/endpoint/internal/driver"
)

var errUnsupported = fmt.Errorf("%w: it runs on Linux and macOS", errors.ErrUnsupported)

func newLink(conn *net.TCPConn) (driver.Link, error) {
	return nil, errors.Join(errUnsupported, conn.Close())
}
