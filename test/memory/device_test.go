//go:build linux && cgo

package memory

import (
	"context"
	"io"
	"net/netip"
	"os"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/memtest"
	"github.com/weft/weft/mr"
)

const kib, mib = 1 << 10, 1 << 20

const patience = time.Minute

var page = memtest.Page

// A device is one end of a connection whose other end exposes a target buffer.
type device struct {
	mr.Registrar
	target []byte
	// move copies local to the start of the target, or with read from there.
	move func(local []byte, keys mr.Keys, read bool)
}

type backend struct {
	name       string
	openDomain func(t testing.TB) mr.Registrar
	connect    func(t testing.TB, target []byte) *device
}

var backends = []backend{
	{"verbs", openVerbsDomain, connectVerbs},
	{"ofi", openOFIDomain, connectOFI},
}

func eachBackend(t *testing.T, test func(*testing.T, backend)) {
	deviceAddress(t)
	for _, b := range backends {
		t.Run(b.name, func(t *testing.T) { test(t, b) })
	}
}

func deviceAddress(t testing.TB) netip.AddrPort {
	text := os.Getenv("WEFT_RDMA_ADDR")
	if text == "" {
		t.Skip("WEFT_RDMA_ADDR is not set")
	}
	addr, err := netip.ParseAddr(text)
	require.NoError(t, err)
	return netip.AddrPortFrom(addr, 0)
}

// scaled multiplies a count that suits an emulated machine by WEFT_MEMORY_SCALE.
func scaled(count int) int {
	scale, _ := strconv.Atoi(os.Getenv("WEFT_MEMORY_SCALE"))
	return count * max(scale, 1)
}

func patiently(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), 10*patience)
	t.Cleanup(cancel)
	return ctx
}

// kept checks that an object opened, and closes it with the test.
func kept[T io.Closer](object T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, object.Close()) })
		return object
	}
}

func newCache(t testing.TB, r mr.Registrar, config mr.CacheConfig) *mr.Cache {
	return kept(mr.NewCache(r, config), nil)(t)
}

// A sender returns what arrives when part of buf is sent, with all of buf registered.
type sender func(buf, part []byte) []byte

func (d *device) through(t *testing.T, cache *mr.Cache) sender {
	return func(buf, part []byte) []byte {
		entry, err := cache.Acquire(buf)
		require.NoError(t, err)
		defer entry.Release()
		return d.write(part, entry.Keys())
	}
}

func (d *device) write(part []byte, keys mr.Keys) []byte {
	clear(d.target[:len(part)])
	d.move(part, keys, false)
	return d.target[:len(part)]
}

// fill gives each round its own pattern, never all zeros.
func fill(buf []byte, round int) {
	for done := copy(buf, strconv.Itoa(round)+"/"); done < len(buf); done *= 2 {
		copy(buf[done:], buf[:done])
	}
}

// kernelPinned returns the bytes that the kernel has pinned for this process.
func kernelPinned(t *testing.T) int64 {
	status, err := os.ReadFile("/proc/self/status")
	require.NoError(t, err)
	size, err := strconv.ParseInt(string(regexp.MustCompile(`VmPin:\s*(\d+)`).FindSubmatch(status)[1]), 10, 64)
	require.NoError(t, err)
	return size * kib
}
