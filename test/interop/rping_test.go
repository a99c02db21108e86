package interop

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/rdmatest"
	"github.com/weft/weft/verbs"
)

// In a round of rping the client advertises a buffer of text, which the server reads, and
// then an empty one, to which the server writes the text back. The server acknowledges each.
const (
	rpingRounds = 20
	rpingSize   = 5000
	advertSize  = 16 // address, key and length, big-endian
)

func rpingArgs(role string, server netip.AddrPort) []string {
	return []string{
		role, "-a", server.Addr().String(), "-p", strconv.Itoa(int(server.Port())),
		"-C", strconv.Itoa(rpingRounds), "-S", strconv.Itoa(rpingSize), "-v", "-V",
	}
}

func TestRDMAServeRping(t *testing.T) {
	e := newVerbsEnd(t)
	advert, ack, text := e.register(advertSize), e.register(advertSize), e.register(rpingSize)
	listener := rdmatest.Own(verbs.Listen(netip.AddrPortFrom(e.addr, 0)))(t)
	finish := e.start("rping", rpingArgs("-c", listener.Addr())...)
	conn := rdmatest.Own(listener.Next(e.ctx))(t)
	e.expect(advert)
	require.NoError(t, conn.Accept(e.ctx, e.qp, nil))

	for round := range rpingRounds {
		for _, op := range []verbs.Opcode{verbs.Read, verbs.Write} {
			require.Equal(t, advertSize, e.await(e.landed))
			p := advert.Bytes()
			require.EqualValues(t, rpingSize, binary.BigEndian.Uint32(p[12:]))
			e.do(verbs.SendRequest{Op: op, Local: all(text), Remote: verbs.Remote{Addr: binary.BigEndian.Uint64(p), Key: binary.BigEndian.Uint32(p[8:])}})
			require.True(t, strings.HasPrefix(string(text.Bytes()), fmt.Sprintf("rdma-ping-%d: ", round)))
			e.expect(advert)
			if round < rpingRounds-1 || op == verbs.Read {
				e.do(verbs.SendRequest{Op: verbs.Send, Local: all(ack)})
			}
		}
	}
	// rping may leave before its device has acknowledged the last message.
	_, err := e.qp.PostSend([]verbs.SendRequest{{Op: verbs.Send, Local: all(ack)}})
	require.NoError(t, err)
	require.NoError(t, conn.Wait(e.ctx))
	require.Equal(t, rpingRounds, strings.Count(finish(), "ping data: rdma-ping-"), "rounds that rping validated")
}

func TestRDMACallRping(t *testing.T) {
	e := newVerbsEnd(t)
	advert, ack, text, echo := e.register(advertSize), e.register(advertSize), e.register(rpingSize), e.register(rpingSize)
	placeholder := rdmatest.Own(verbs.Listen(netip.AddrPortFrom(e.addr, 0)))(t)
	server := placeholder.Addr()
	require.NoError(t, placeholder.Close())
	finish := e.start("rping", rpingArgs("-s", server)...)

	var conn *verbs.Conn
	e.retry(func() (err error) {
		conn, e.qp = rdmatest.Own(verbs.Resolve(e.ctx, e.addr, server))(t), e.newQP()
		if _, err = conn.Connect(e.ctx, e.qp, nil); err != nil {
			err = errors.Join(err, conn.Close(), e.qp.Close())
		}
		return err
	})
	for round := range rpingRounds {
		copy(text.Bytes()[:rpingSize-1], strings.Repeat(fmt.Sprintf("round %02d;", round), rpingSize)) // rping wants a C string
		for _, buffer := range []*verbs.Region{text, echo} {
			binary.BigEndian.PutUint64(advert.Bytes(), buffer.Remote().Addr)
			binary.BigEndian.PutUint32(advert.Bytes()[8:], buffer.Remote().Key)
			binary.BigEndian.PutUint32(advert.Bytes()[12:], rpingSize)
			e.expect(ack)
			e.do(verbs.SendRequest{Op: verbs.Send, Local: all(advert)})
			e.await(e.landed)
		}
		require.Equal(t, text.Bytes(), echo.Bytes())
	}
	require.NoError(t, conn.Close())
	require.Equal(t, rpingRounds, strings.Count(finish(), "server ping data: round "))
}
