//go:build linux && cgo

package gpu_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/test/gpu/double"
	"github.com/weft/weft/test/internal/harness"
)

func benchEachTransport(b *testing.B, bench func(*testing.B, *pair)) {
	if double.Loaded() != "" {
		b.Log("there is no GPU in use: these figures are the double's, and mean nothing")
	}
	each(b, harness.HostTransports(), bench)
}

// measure times an operation that has run once already.
func measure(b *testing.B, name string, bytes int, operation func() error) {
	b.Run(name, func(b *testing.B) {
		require.NoError(b, operation())
		b.SetBytes(int64(bytes))
		for b.Loop() {
			if err := operation(); err != nil {
				b.Fatal(err)
			}
		}
	})
}

// benchRoutes names each case by where the bytes come from and where they go.
func benchRoutes(b *testing.B, size int) {
	benchEachTransport(b, func(b *testing.B, p *pair) {
		for _, route := range slices.Concat([][2]Place{{onHost, onHost}}, routes) {
			source, sink := p.here(route[0], size, 1), p.there(route[1], size, 2)
			measure(b, fmt.Sprintf("put/%s-to-%s", route[0], route[1]), size, func() error { return p.Conn.PutSpan(p.Ctx, sink.Handle, source) })
			remote, local := p.there(route[0], size, 3), p.here(route[1], size, 4)
			measure(b, fmt.Sprintf("get/%s-to-%s", route[0], route[1]), size, func() error { return p.Conn.GetSpan(p.Ctx, local, remote.Handle) })
		}
	})
}

func BenchmarkBulk64MiB(b *testing.B) { benchRoutes(b, 64<<20) }

func BenchmarkSmall4KiB(b *testing.B) { benchRoutes(b, 4<<10) }

// BenchmarkPages moves scattered pages of a GPU as one batch, and in the ways that a program
// could by copying each page to page-locked host memory itself.
func BenchmarkPages(b *testing.B) {
	const pages, total = 2048, 2048 * pageSize
	order := rand.New(rand.NewPCG(1, 1)).Perm(2 * pages)[:pages]
	bounce, err := unix.Mmap(-1, 0, total, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	require.NoError(b, err)
	defer func() { require.NoError(b, unix.Munmap(bounce)) }()
	benchEachTransport(b, func(b *testing.B, p *pair) {
		require.NoError(b, framework.Lock(bounce))
		source, host := p.here(onGPU, 2*total, 1), p.there(onHost, 2*total, 2)
		for place, sink := range map[Place]Part{onHost: host, onGPU: p.there(onGPU, 2*total, 2)} {
			batch := p.Conn.NewBatch()
			for _, page := range order {
				batch.PutSpan(sink.Handle.Slice(page*pageSize, pageSize), source.Slice(page*pageSize, pageSize))
			}
			measure(b, "batch/gpu-to-"+string(place), total, func() error { return batch.Do(p.Ctx) })
		}

		copyEach := func(then func(page int, copied []byte) error) (err error) {
			for i := 0; i < pages && err == nil; i++ {
				copied := bounce[i*pageSize:][:pageSize]
				err = errors.Join(framework.Read(copied, pointer(source)+uintptr(order[i]*pageSize)), then(order[i], copied))
			}
			return err
		}
		measure(b, "copy-and-put-each", total, func() error {
			return copyEach(func(page int, copied []byte) error {
				return p.Conn.Put(p.Ctx, host.Handle.Slice(page*pageSize, pageSize), copied)
			})
		})
		measure(b, "copy-and-send-each", total, func() error {
			received := receivingPages.Start(p.peer, host.slice(0, total))
			if err := copyEach(func(_ int, copied []byte) error { return p.Conn.Send(p.Ctx, copied) }); err != nil {
				return err
			}
			received()
			return nil
		})
	})
}
