//go:build linux && cgo

package gpu_test

import (
	"bytes"
	"hash/crc32"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/cgo/cuda/cudatest"
	"github.com/weft/weft/mr"
	"github.com/weft/weft/test/gpu/double"
	"github.com/weft/weft/test/internal/harness"
)

// What either process of a test can do. Tests run one at a time, since the double's
// switches and counters are the whole process's.
var (
	framework *cudatest.Framework
	regions   []*mr.Region
)

// A Place is where memory lies.
type Place string

const (
	onHost Place = "host"
	onGPU  Place = "gpu"
)

// A Part is a span of one of a process's regions.
type Part struct {
	Region, Offset, Length int
	Handle                 mr.Remote
}

func (p Part) slice(offset, length int) Part {
	return Part{p.Region, p.Offset + offset, length, p.Handle.Slice(offset, length)}
}

func (p Part) span() mr.Span { return regions[p.Region].Span().Slice(p.Offset, p.Length) }

// Contents are a pattern, or zeros if the seed is zero.
type Contents struct {
	Place      Place
	Size, Seed int
}

// A Copy is a put for the peer to make.
type Copy struct {
	To   mr.Remote
	From Part
}

func begin(s *harness.Side) { framework, regions = newFramework(s), nil }

func keep(s *harness.Side, region *mr.Region, err error) Part {
	require.NoError(s, err)
	s.Cleanup(func() { assert.NoError(s, region.Close()) })
	regions = append(regions, region)
	return Part{len(regions) - 1, 0, region.Len(), region.Remote()}
}

func alloc(s *harness.Side, c Contents) Part {
	allocate := s.Endpoint.Alloc
	if c.Place == onGPU {
		allocate = func(size int, access mr.Access) (*mr.Region, error) { return s.Endpoint.AllocGPU(0, size, access) }
	}
	region, err := allocate(c.Size, everything)
	part := keep(s, region, err)
	if c.Seed != 0 {
		require.NoError(s, write(part.span(), pattern(c.Seed, c.Size)))
	}
	return part
}

// wrap registers 4 MiB that the framework got from the named allocator.
func wrap(s *harness.Side, allocator string) Part {
	start, err := allocators[allocator](framework)
	require.NoError(s, err)
	region, err := s.Endpoint.RegisterGPU(start, 4<<20, everything)
	return keep(s, region, err)
}

// write and read go through the framework, and so check the library against something else.
func write(span mr.Span, p []byte) error {
	if span.Region.Memory().GPU == nil {
		copy(span.Bytes(), p)
		return nil
	}
	return framework.Write(pointer(span), p)
}

func read(span mr.Span) ([]byte, error) {
	if span.Region.Memory().GPU == nil {
		return bytes.Clone(span.Bytes()), nil
	}
	return framework.KernelRead(pointer(span), span.Length)
}

func checksum(s *harness.Side, p Part) uint32 {
	seen, err := read(p.span())
	require.NoError(s, err)
	return crc32.ChecksumIEEE(seen)
}

var (
	beginning  = harness.NewStep(begin)
	allocating = harness.NewFunc(alloc)
	wrapping   = harness.NewFunc(wrap)
	summing    = harness.NewFunc(checksum)

	closing = harness.NewProc(func(s *harness.Side, p Part) { require.NoError(s, p.span().Region.Close()) })
	sending = harness.NewProc(func(s *harness.Side, p Part) { require.NoError(s, s.Conn.SendSpan(s.Ctx, p.span())) })

	// receiving sums a message the moment that it has come.
	receiving = harness.NewFunc(func(s *harness.Side, p Part) uint32 {
		n, err := s.Conn.RecvSpan(s.Ctx, p.span())
		require.NoError(s, err)
		return checksum(s, p.slice(0, n))
	})
	// summingOnMessage sums p the moment that a short message has come.
	summingOnMessage = harness.NewFunc(func(s *harness.Side, p Part) uint32 {
		_, err := s.Conn.Recv(s.Ctx, make([]byte, 64))
		require.NoError(s, err)
		return checksum(s, p)
	})
	receivingPages = harness.NewProc(func(s *harness.Side, p Part) {
		for offset := 0; offset < p.Length; offset += pageSize {
			_, err := s.Conn.RecvSpan(s.Ctx, p.span().Slice(offset, pageSize))
			require.NoError(s, err)
		}
	})
	// puttingUntilRefused sends a message once its puts are under way.
	puttingUntilRefused = harness.NewProc(func(s *harness.Side, put Copy) {
		failure := untilFailure(func() error { return s.Conn.PutSpan(s.Ctx, put.To, put.From.span()) })
		require.NoError(s, s.Conn.Send(s.Ctx, nil))
		require.ErrorIs(s, <-failure, mr.ErrAccess)
	})
	switchingOff = harness.NewProc(func(_ *harness.Side, v double.Variable) { v.Set(false) })
	switchingOn  = harness.NewProc(func(s *harness.Side, v double.Variable) {
		v.Set(true)
		s.Cleanup(func() { v.Set(false) })
	})
)
