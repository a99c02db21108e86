package harness

import (
	"context"
	"hash/crc32"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/mr"
)

// A Message is the first Size bytes of a Seed.
type Message struct {
	Size int
	Seed Seed
}

// A Target is a listener and a region behind it.
type Target struct {
	Addr  string
	Whole mr.Remote
}

// Send sends the messages on Conn.
func (s *Side) Send(messages ...Message) {
	s.Helper()
	for _, m := range messages {
		require.NoError(s, s.Conn.Send(s.Ctx, m.Seed.Bytes(m.Size)), "%+v", m)
	}
}

// Expect receives the messages on Conn.
func (s *Side) Expect(messages ...Message) {
	s.Helper()
	for _, m := range messages {
		buf := make([]byte, m.Size)
		n, err := s.Conn.Recv(s.Ctx, buf)
		require.NoError(s, err, "%+v", m)
		require.Equal(s, m.Size, n)
		m.Seed.Check(s, buf)
	}
}

// Works checks that every kind of operation works between Conn and the peer's.
func (s *Side) Works(p *Peer) {
	s.Helper()
	s.Send(Message{100, 1})
	p.Expect(Message{100, 1})
	p.Send(Message{60_000, 2})
	s.Expect(Message{60_000, 2})

	handle, back := p.Alloc(200_000, Everything, 3), make([]byte, 200_000)
	require.NoError(s, s.Conn.Put(s.Ctx, handle, Seed(4).Bytes(len(back))))
	require.NoError(s, s.Conn.Get(s.Ctx, back, handle))
	Seed(4).Check(s, back)
	_, err := s.Conn.FetchAdd(s.Ctx, handle, 0)
	require.NoError(s, err)
	p.Holds(handle, back)
	p.CloseRegion(handle)
}

type contents struct {
	Message
	Access   mr.Access
	Register bool
}

// Sending and Expecting are Send and Expect for the background.
var (
	Sending   = NewProc(func(s *Side, messages []Message) { s.Send(messages...) })
	Expecting = NewProc(func(s *Side, messages []Message) { s.Expect(messages...) })
)

var (
	open   = NewProc(func(s *Side, c Config) { s.Open(c) })
	listen = NewFunc(func(s *Side, _ None) string {
		if s.Listener == nil {
			return s.Listen()
		}
		return s.Listener.Addr().String()
	})
	dial   = NewFunc(func(s *Side, addr string) endpoint.Path { return s.Dial(addr).Path() })
	accept = NewFunc(func(s *Side, _ None) endpoint.Path { return s.Accept().Path() })
	stats  = NewFunc(func(s *Side, _ None) endpoint.Stats { return s.Endpoint.Stats() })
	expose = NewFunc(func(s *Side, c contents) mr.Remote {
		if c.Register {
			return s.Register(c.Seed.Bytes(c.Size), c.Access).Remote()
		}
		region := s.Alloc(c.Size, c.Access)
		c.Seed.Fill(region.Bytes())
		return region.Remote()
	})
	checksum = NewFunc(func(s *Side, whole mr.Remote) uint32 {
		return crc32.ChecksumIEEE(s.Region(whole).Memory().Host)
	})
	closeRegion = NewProc(func(s *Side, whole mr.Remote) { require.NoError(s, s.Region(whole).Close()) })
	closeConn   = NewStep(func(s *Side) { require.NoError(s, s.Conn.Close()) })
)

// Open is Side.Open in the peer.
func (p *Peer) Open(c Config) { open.On(p, c) }

// Listen returns the address of the peer's listener, and makes one if there is none.
func (p *Peer) Listen() string { return listen.On(p, None{}) }

// Dial is Side.Dial in the peer.
func (p *Peer) Dial(addr string) endpoint.Path { return dial.On(p, addr) }

// Accept is Side.Accept in the peer.
func (p *Peer) Accept() endpoint.Path { return accept.On(p, None{}) }

// Stats returns those of the peer's endpoint.
func (p *Peer) Stats() endpoint.Stats { return stats.On(p, None{}) }

// Send is Side.Send in the peer.
func (p *Peer) Send(messages ...Message) { Sending.On(p, messages) }

// Expect is Side.Expect in the peer.
func (p *Peer) Expect(messages ...Message) { Expecting.On(p, messages) }

// Alloc has the peer allocate a region and fill it.
func (p *Peer) Alloc(size int, access mr.Access, seed Seed) mr.Remote {
	return expose.On(p, contents{Message{size, seed}, access, false})
}

// Register is Alloc on the peer's Go heap. Holds can see it even after CloseRegion.
func (p *Peer) Register(size int, access mr.Access, seed Seed) mr.Remote {
	return expose.On(p, contents{Message{size, seed}, access, true})
}

// Holds fails unless the peer's own processor reads want in that region.
func (p *Peer) Holds(whole mr.Remote, want []byte) {
	p.owner.Helper()
	require.Equal(p.owner, crc32.ChecksumIEEE(want), checksum.On(p, whole), "the checksum of the peer's region")
}

// CloseRegion closes one of the peer's regions.
func (p *Peer) CloseRegion(whole mr.Remote) { closeRegion.On(p, whole) }

// CloseConn closes the peer's Conn.
func (p *Peer) CloseConn() { closeConn.On(p, None{}) }

// ServeEchoes has the peer send every message of up to that size back, on every connection that
// its listener gets from now on.
func (p *Peer) ServeEchoes(size int) { serveEchoes.Start(p, size) }

var serveEchoes = NewProc(func(s *Side, size int) { ServeEchoes(s.Ctx, s.Listener, size) })

// ServeEchoes is that of a Peer, in this process, until ctx ends.
func ServeEchoes(ctx context.Context, l *endpoint.Listener, size int) {
	for conn, err := l.Accept(ctx); err == nil; conn, err = l.Accept(ctx) {
		go echo(ctx, conn, make([]byte, size))
	}
}

func echo(ctx context.Context, conn *endpoint.Conn, buf []byte) {
	for n, err := conn.Recv(ctx, buf); err == nil; n, err = conn.Recv(ctx, buf) {
		_ = conn.Send(ctx, buf[:n]) // the client would miss it
	}
}
