package harness

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/stretchr/testify/require"
)

// Ports returns the TCP ports that the peer listens on, and the UDP ports that it has bound.
func (p *Peer) Ports() (ports []netip.AddrPort) {
	const listening = "0A"
	owned := map[string]bool{}
	links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", p.Pid()))
	for _, link := range links {
		target, _ := os.Readlink(link)
		owned[target] = true
	}
	for _, protocol := range []string{"tcp", "tcp6", "udp", "udp6"} {
		table, _ := os.ReadFile(fmt.Sprintf("/proc/%d/net/%s", p.Pid(), protocol)) // IPv6 may be off
		for line := range strings.Lines(string(table)) {
			if f := strings.Fields(line); owned["socket:["+f[9]+"]"] && (f[3] == listening || protocol[0] == 'u') {
				ports = append(ports, parseKernelAddress(f[1]))
			}
		}
	}
	return ports
}

func parseKernelAddress(text string) netip.AddrPort {
	host, portText, _ := strings.Cut(text, ":")
	words, _ := hex.DecodeString(host)
	for i := 0; i < len(words); i += 4 {
		binary.NativeEndian.PutUint32(words[i:], binary.BigEndian.Uint32(words[i:]))
	}
	addr, _ := netip.AddrFromSlice(words)
	port, _ := strconv.ParseUint(portText, 16, 16)
	return netip.AddrPortFrom(addr, uint16(port))
}

// ServeTCP listens on Host, and handles each plain connection until the test ends.
func (s *Side) ServeTCP(handle func(net.Conn)) (addr string) {
	l, err := net.Listen("tcp", net.JoinHostPort(s.Host, "0"))
	require.NoError(s, err)
	var conns []net.Conn
	var accepting, handling sync.WaitGroup
	accepting.Go(func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			conns = append(conns, conn)
			handling.Go(func() {
				handle(conn)
				_ = conn.Close() // perhaps again
			})
		}
	})
	s.Cleanup(func() {
		require.NoError(s, l.Close())
		accepting.Wait()
		for _, conn := range conns {
			_ = conn.Close() // perhaps again
		}
		handling.Wait()
	})
	return l.Addr().String()
}

// DialTCP makes a plain connection.
func (s *Side) DialTCP(addr string) net.Conn {
	s.Helper()
	conn, err := net.Dial("tcp", addr)
	require.NoError(s, err)
	s.Cleanup(func() { _ = conn.Close() }) // perhaps again
	return conn
}

// Relay returns an address that leads to addr. It calls pause before it passes on anything
// that comes from there, so that a test can act in the middle of a handshake.
func (s *Side) Relay(addr string, pause func()) string {
	return s.ServeTCP(func(near net.Conn) {
		far, err := net.Dial("tcp", addr)
		if err != nil {
			return
		}
		pass := func(to io.Writer, from net.Conn) error {
			_, err := io.Copy(to, struct{ io.Reader }{from}) // splicing would leave pipes open
			_, _ = near.Close(), far.Close()
			return err
		}
		wait := Go(func() error { return pass(pausingWriter{far, func() {}}, near) })
		_, _ = pass(pausingWriter{near, pause}, far), wait() // the ends report what matters
	})
}

type pausingWriter struct {
	to    io.Writer
	pause func()
}

func (w pausingWriter) Write(p []byte) (int, error) {
	w.pause()
	return w.to.Write(p)
}
