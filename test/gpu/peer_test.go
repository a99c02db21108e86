//go:build linux && cgo

package gpu_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net/rpc"
	"os"
	"sync"

	"github.com/weft/weft/cgo/cuda/cudatest"
	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/mr"
	"github.com/weft/weft/test/gpu/double"
)

// peerVariable makes the test binary a peer on the transport that it names.
const peerVariable = "WEFT_GPU_PEER"

// A Place is where memory lies.
type Place string

const (
	onHost Place = "host"
	onGPU  Place = "gpu"
)

// A Side is one process of a test. Its exported methods are the peer's RPCs.
type Side struct {
	endpoint  *endpoint.Endpoint
	conn      *endpoint.Conn
	framework *cudatest.Framework

	mu      sync.Mutex
	regions []*mr.Region
}

// A Part is a span of one of a side's regions.
type Part struct {
	Region, Offset, Length int
	Handle                 mr.Remote
}

func (p Part) slice(offset, length int) Part {
	return Part{p.Region, p.Offset + offset, length, p.Handle.Slice(offset, length)}
}

// Contents are a pattern, or zeros if the seed is zero.
type Contents struct {
	Place      Place
	Size, Seed int
}

// None is the argument or result of an RPC that has none.
type None bool

func (s *Side) alloc(c Contents) (mr.Span, Part, error) {
	alloc := s.endpoint.Alloc
	if c.Place == onGPU {
		alloc = func(size int, access mr.Access) (*mr.Region, error) { return s.endpoint.AllocGPU(0, size, access) }
	}
	region, err := alloc(c.Size, everything)
	if err != nil {
		return mr.Span{}, Part{}, err
	}
	if c.Seed != 0 {
		err = s.write(region.Span(), pattern(c.Seed, c.Size))
	}
	return region.Span(), s.keep(region), err
}

func (s *Side) keep(region *mr.Region) Part {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.regions = append(s.regions, region)
	return Part{len(s.regions) - 1, 0, region.Len(), region.Remote()}
}

func (s *Side) span(p Part) mr.Span {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.regions[p.Region].Span().Slice(p.Offset, p.Length)
}

// write and read go through the framework, and so check the library against something else.
func (s *Side) write(span mr.Span, p []byte) error {
	if span.Region.Memory().GPU == nil {
		copy(span.Bytes(), p)
		return nil
	}
	return s.framework.Write(pointer(span), p)
}

func (s *Side) read(span mr.Span) ([]byte, error) {
	if span.Region.Memory().GPU == nil {
		return bytes.Clone(span.Bytes()), nil
	}
	return s.framework.KernelRead(pointer(span), span.Length)
}

func (s *Side) close() error {
	err := s.endpoint.Close()
	for _, region := range s.regions {
		err = errors.Join(err, region.Close())
	}
	return err
}

func (s *Side) Dial(address string, _ *None) (err error) {
	s.conn, err = s.endpoint.Dial(context.Background(), address)
	return err
}

func (s *Side) Alloc(c Contents, part *Part) (err error) {
	_, *part, err = s.alloc(c)
	return err
}

// Wrap registers 4 MiB that the framework got from the named allocator.
func (s *Side) Wrap(allocator string, part *Part) error {
	start, err := allocators[allocator](s.framework)
	if err != nil {
		return err
	}
	region, err := s.endpoint.RegisterGPU(start, 4<<20, everything)
	if err == nil {
		*part = s.keep(region)
	}
	return err
}

func (s *Side) Checksum(p Part, sum *uint32) error {
	seen, err := s.read(s.span(p))
	*sum = crc32.ChecksumIEEE(seen)
	return err
}

func (s *Side) CloseRegion(p Part, _ *None) error { return s.span(p).Region.Close() }

func (s *Side) Send(p Part, _ *None) error { return s.conn.SendSpan(context.Background(), s.span(p)) }

// Recv receives a message, and sums it the moment that it has.
func (s *Side) Recv(p Part, sum *uint32) error {
	n, err := s.conn.RecvSpan(context.Background(), s.span(p))
	if err != nil {
		return err
	}
	return s.Checksum(p.slice(0, n), sum)
}

// ChecksumOnMessage sums p the moment that a short message has come.
func (s *Side) ChecksumOnMessage(p Part, sum *uint32) error {
	if _, err := s.conn.Recv(context.Background(), make([]byte, 64)); err != nil {
		return err
	}
	return s.Checksum(p, sum)
}

// RecvPages fills p with messages of pageSize.
func (s *Side) RecvPages(p Part, _ *None) (err error) {
	for offset := 0; offset < p.Length && err == nil; offset += pageSize {
		_, err = s.conn.RecvSpan(context.Background(), s.span(p).Slice(offset, pageSize))
	}
	return err
}

// A Copy is a put for the peer to make.
type Copy struct {
	To   mr.Remote
	From Part
}

func (s *Side) Put(put Copy, _ *None) error {
	return s.conn.PutSpan(context.Background(), put.To, s.span(put.From))
}

func (s *Side) SwitchOn(v double.Variable, _ *None) error { v.Set(true); return nil }

type pipes struct {
	io.Reader
	io.WriteCloser
}

// runPeer serves RPCs until its input ends. The double aborts it if it then frees anything in use.
func runPeer(transport string) int {
	var s Side
	var err error
	if s.framework, err = cudatest.Open(0); err == nil {
		s.endpoint, err = endpoint.Open(endpoint.Config{Transports: []string{transport}})
	}
	if err == nil {
		err = rpc.Register(&s)
	}
	if err == nil {
		rpc.ServeConn(pipes{endingReader{os.Stdin, s.endpoint}, os.Stdout})
		err = errors.Join(s.close(), s.framework.Close())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "peer:", err)
		return 1
	}
	return 0
}

// endingReader closes the endpoint when the test has gone, which ends the RPCs that wait on it.
type endingReader struct {
	io.Reader
	endpoint *endpoint.Endpoint
}

func (r endingReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil {
		_ = r.endpoint.Close()
	}
	return n, err
}
