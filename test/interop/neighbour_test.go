//go:build linux && cgo

package interop

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/internal/rdmatest"
	"github.com/weft/weft/memmon"
	"github.com/weft/weft/mr"
	"github.com/weft/weft/ofi"
)

// A user of libfabric can be started, made to work, and stopped.
type user interface {
	start()
	work()
	stop()
}

// orders are the ways in which two lifetimes overlap. A capital starts, and a small letter stops,
// weft or its neighbour.
var orders = []string{"NWwn", "NWnw", "WNwn", "WNnw"}

// live plays an order, and has whoever is running work after each step.
func live(order string, weft, neighbour user) {
	var running []user
	for _, step := range order {
		who := map[rune]user{'W': weft, 'w': weft, 'N': neighbour, 'n': neighbour}[step]
		if i := slices.Index(running, who); i < 0 {
			who.start()
			running = append(running, who)
		} else {
			who.stop()
			running = slices.Delete(running, i, i+1)
		}
		for _, u := range running {
			u.work()
		}
	}
}

// A neighbour is the far end of testdata/neighbour.h.
type neighbour struct{ t *testing.T }

var neighbourSocket = sync.OnceValue(func() *os.File { return os.NewFile(200, "neighbour") })

// preloaded returns nil in a process that has no neighbour.
func preloaded(t *testing.T) *neighbour {
	if filepath.Base(os.Getenv("LD_PRELOAD")) != "neighbour.so" {
		return nil
	}
	return &neighbour{t}
}

func (n *neighbour) do(step string) {
	var line int32
	_, err := io.WriteString(neighbourSocket(), step)
	require.NoError(n.t, err)
	require.NoError(n.t, binary.Read(neighbourSocket(), binary.NativeEndian, &line))
	require.Zero(n.t, line, "the neighbour's check on this line failed")
}

func (n *neighbour) start() { n.do("s") }
func (n *neighbour) work()  { n.do("w") }
func (n *neighbour) stop()  { n.do("q") }

// compile returns the path of a shared object, or nothing in a child, which has its parent's.
func compile(t *testing.T, compiler, name string, arguments ...string) string {
	if preloaded(t) != nil {
		return ""
	}
	path := filepath.Join(t.TempDir(), name)
	output, err := exec.Command(compiler, append([]string{"-shared", "-fPIC", "-pthread", "-o", path}, arguments...)...).CombinedOutput()
	require.NoError(t, err, "%s", output)
	return path
}

// A loop is an endpoint that is connected to itself.
type loop struct {
	t         *testing.T
	transport string
	addr      netip.Addr
	ep        *endpoint.Endpoint
	near, far *endpoint.Conn
}

func (l *loop) start() {
	t, ctx := l.t, rdmatest.Patience(l.t)
	l.ep = rdmatest.Own(endpoint.Open(endpoint.Config{Transports: []string{l.transport}}))(t)
	listener := rdmatest.Own(l.ep.Listen(netip.AddrPortFrom(l.addr, 0).String()))(t)
	var err error
	l.near, err = l.ep.Dial(ctx, listener.Addr().String())
	require.NoError(t, err)
	l.far, err = listener.Accept(ctx)
	require.NoError(t, err)
}

// work uses pages that the runtime has taken back since the last time.
func (l *loop) work() {
	t, ctx := l.t, rdmatest.Patience(l.t)
	debug.FreeOSMemory()
	source, target := make([]byte, 256<<10), make([]byte, 256<<10)
	_, _ = rand.Read(source)
	region := rdmatest.Own(l.ep.Register(target, mr.RemoteWrite))(t)
	require.NoError(t, l.near.Put(ctx, region.Remote(), source))
	require.NoError(t, region.Close())
	require.True(t, bytes.Equal(source, target))
}

func (l *loop) stop() {
	require.NoError(l.t, l.ep.Close())
	require.Zero(l.t, memmon.References())
}

var loopback = netip.MustParseAddr("127.0.0.1")

func TestBesideOpenMPI(t *testing.T) {
	if !withOnlyLoopback(t, "mpicc.openmpi", "mpirun.openmpi") {
		return
	}
	library := compile(t, "mpicc.openmpi", "neighbour.so", "testdata/mpi.c")
	for _, order := range orders {
		t.Run(order, func(t *testing.T) {
			if rank := preloaded(t); rank != nil {
				live(order, &loop{t: t, transport: "ofi/tcp", addr: loopback}, rank)
				return
			}
			t.Parallel()
			job := exec.CommandContext(t.Context(), "mpirun.openmpi", append([]string{
				"--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-np", "2", "-x", "LD_PRELOAD=" + library,
				"--mca", "pml", "cm", "--mca", "mtl", "ofi", "--mca", "mtl_ofi_provider_include", "tcp;ofi_rxm", "--mca", "btl", "self",
			}, again(t).Args...)...)
			// Without the first, a library behind the one that MPI loads would take Go's signals.
			job.Env = append(os.Environ(), "IPATH_NO_BACKTRACE=1", "TMPDIR="+t.TempDir())
			requirePass(t, job)
		})
	}
}

func TestBesideAnotherMonitor(t *testing.T) {
	if !withOnlyLoopback(t, "cc") {
		return
	}
	library := compile(t, "cc", "neighbour.so", `-DPROVIDER="tcp"`, "testdata/cache.c", "-lfabric")
	for _, order := range []string{orders[0] + orders[1], orders[2] + orders[3]} { // unlike MPI, it can start again
		t.Run(order, func(t *testing.T) {
			if other := preloaded(t); other != nil {
				live(order, &loop{t: t, transport: "ofi/tcp", addr: loopback}, other)
			} else {
				requirePass(t, again(t, "LD_PRELOAD="+library))
			}
		})
	}
}

// A registrant is a domain that must never be served by a cache.
type registrant struct {
	t      *testing.T
	fabric *ofi.Fabric
	domain *ofi.Domain
}

func (r *registrant) start() {
	found, err := ofi.Discover(ofi.Query{Provider: "verbs", Type: ofi.MSG, Caps: ofi.CapRMA, Source: ofi.IPAddress(netip.AddrPortFrom(rdmatest.Addr(r.t), 0))})
	require.NoError(r.t, err)
	r.fabric = rdmatest.Own(ofi.OpenFabric(found.Found[0]))(r.t)
	r.domain = rdmatest.Own(r.fabric.OpenDomain(ofi.DomainConfig{}))(r.t)
}

func (r *registrant) work() {
	memory := make([]byte, 4096)
	first := rdmatest.Own(r.domain.Register(memory, mr.RemoteWrite))(r.t)
	second := rdmatest.Own(r.domain.Register(memory, mr.RemoteRead))(r.t)
	require.NotEqual(r.t, first.Keys().Remote, second.Keys().Remote, "a cache gave both one key")
	require.NoError(r.t, first.Close())
	require.NoError(r.t, second.Close())
}

func (r *registrant) stop() {
	require.NoError(r.t, r.domain.Close())
	require.NoError(r.t, r.fabric.Close())
}

func TestRDMAOnlyTheNeighbourCaches(t *testing.T) {
	rdmatest.Addr(t)
	library := compile(t, "cc", "neighbour.so", `-DPROVIDER="verbs"`, "testdata/cache.c", "-lfabric")
	if other := preloaded(t); other != nil {
		live("NWnNwWwnWNwn", &registrant{t: t}, other)
	} else {
		requirePass(t, again(t, "LD_PRELOAD="+library))
	}
}

func TestAProviderBuiltApartIsPrivateToo(t *testing.T) {
	if !withOnlyLoopback(t, "cc") {
		return
	}
	other := preloaded(t)
	if other == nil {
		provider := compile(t, "cc", "libprobe-fi.so", "testdata/provider.c", "-lfabric")
		library := compile(t, "cc", "neighbour.so", `-DPROVIDER="tcp"`, "testdata/cache.c", "-lfabric")
		requirePass(t, again(t, "LD_PRELOAD="+library, "FI_PROVIDER_PATH="+filepath.Dir(provider)))
		return
	}
	other.start()
	found, err := ofi.Discover(ofi.Query{})
	require.NoError(t, err)
	require.True(t, slices.ContainsFunc(found.Rejected, func(r ofi.Rejection) bool { return r.Candidate == "uncached" }), "%v", found.Rejected)
	other.stop()
}

func TestThePrivateCopyNeedsNoProc(t *testing.T) {
	if !withOnlyLoopback(t) {
		return
	}
	folder := t.TempDir()
	t.Setenv("TMPDIR", folder)
	runtime.LockOSThread() // which ends with the test, and alone has these mounts
	require.NoError(t, unix.Unshare(unix.CLONE_NEWNS))
	require.NoError(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
	require.NoError(t, unix.Mount("tmpfs", "/proc", "tmpfs", 0, ""))
	_, err := ofi.Discover(ofi.Query{Provider: "tcp"})
	require.NoError(t, err)
	require.NoError(t, unix.Unmount("/proc", 0))

	maps, err := os.ReadFile("/proc/self/maps")
	require.NoError(t, err)
	require.Regexp(t, regexp.QuoteMeta(folder)+`/libfabric\S+ \(deleted\)`, string(maps))
}
