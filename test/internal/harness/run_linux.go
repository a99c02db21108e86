package harness

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"reflect"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/internal/rdmatest"
)

// What kind of run this is.
var (
	Cgo          = built("CGO_ENABLED", "1")
	Instrumented = built("-race", "true") || built("-asan", "true") // such a build allocates more, and shadows all memory
	Emulated     = os.Getenv("WEFT_RDMA_GUEST") == "1"
	// Long asks for sizes and counts that take minutes.
	Long = os.Getenv("WEFT_LONG") == "1"
)

func built(key, value string) bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: key, Value: value})
}

// Scale picks a size, a count or a time by whether the processor is emulated.
func Scale[T any](native, emulated T) T {
	if Emulated {
		return emulated
	}
	return native
}

// Within adds to a promised time what a loaded machine may need.
func Within(promised time.Duration) time.Duration {
	return promised + Scale(3*time.Second, 6*time.Second)
}

// Datagrams is a provider that has only RDM endpoints, and so takes efa's and cxi's path through the driver.
const Datagrams = "ofi/tcp;ofi_rxm"

// ByName reports whether transport is used only by endpoints that list it.
func ByName(transport string) bool { return transport == "ofi/tcp" || transport == Datagrams }

// HostTransports lists the chosen transports that need no card.
func HostTransports() []string {
	if !Cgo {
		return chosen("shm", "socket")
	}
	return chosen("shm", "ofi/tcp", Datagrams, "socket")
}

// CardTransports lists the chosen transports that need a card.
func CardTransports() []string { return chosen("verbs", "ofi/verbs") }

// IsCard reports whether transport needs a card.
func IsCard(transport string) bool { return strings.HasSuffix(transport, "verbs") }

func chosen(all ...string) []string {
	wanted := wantedTransports()
	return slices.DeleteFunc(all, func(name string) bool { return len(wanted) > 0 && !slices.Contains(wanted, name) })
}

func wantedTransports() []string {
	return strings.FieldsFunc(os.Getenv("WEFT_TRANSPORTS"), func(r rune) bool { return r == ',' || r == ' ' })
}

// Main does not return. It makes this process a peer if it was started as one, and otherwise
// exits with the status of run, which gets a /dev/shm of its own where the system allows.
func Main(run func() int) { enter(run, 0) }

// MainInOwnNetwork is Main for a program that calls [Side.MakeNetwork], if [HasOwnNetwork].
func MainInOwnNetwork(run func() int) { enter(run, unix.CLONE_NEWNET) }

func enter(run func() int, namespaces uintptr) {
	if os.Getenv(peerVariable) != "" {
		os.Exit(servePeer())
	}
	if known := len(chosen("shm", "ofi/tcp", Datagrams, "socket", "verbs", "ofi/verbs")); known < len(wantedTransports()) {
		fmt.Fprintf(os.Stderr, "WEFT_TRANSPORTS is %q: choose among shm, ofi/tcp, %s, socket, verbs and ofi/verbs\n", wantedTransports(), Datagrams)
		os.Exit(2)
	}
	if rest, _ := splitVariant(os.Getenv("WEFT_SOCKET")); rest != "" {
		fmt.Fprintf(os.Stderr, "WEFT_SOCKET is %q: choose among %s, %s and %s\n", os.Getenv("WEFT_SOCKET"), TLS, Wrapped, Wrapped+TLS)
		os.Exit(2)
	}
	_ = os.Setenv("FI_OFI_RXM_MSG_RX_SIZE", "128") // or each connection on Datagrams clears 50 MiB more
	isolate(namespaces)
	if parallel := flag.Lookup("test.parallel"); parallel != nil { // many tests mostly wait
		_ = parallel.Value.Set(Scale("4", "2")) // the command line is parsed later, and wins
	}
	noteDescriptors()
	status := run()
	dismissIdlePeers()
	os.Exit(status)
}

// A Test is a test on one transport, and the side that its own process plays.
type Test struct {
	T *testing.T
	*Side
	log []string
}

// Logf is T.Logf, also where T is nil.
func (t *Test) Logf(format string, args ...any) {
	if t.T == nil {
		t.log = append(t.log, fmt.Sprintf(format, args...))
		return
	}
	t.T.Helper()
	t.T.Logf(format, args...)
}

// OnHost runs the tests side by side, each once for every transport that needs no card.
func OnHost(t *testing.T, tests ...func(*Test)) {
	transports := HostTransports()
	if HostTestsRunOnTLS {
		transports = AndTLS(transports)
	}
	On(t, transports, tests...)
}

// OnCards is OnHost for the transports on the card at WEFT_RDMA_ADDR.
func OnCards(t *testing.T, tests ...func(*Test)) {
	rdmatest.CheckKernelLeaks(t)
	On(t, CardTransports(), tests...)
}

// Only returns those of the host's transports that are named, for On.
func Only(names ...string) []string {
	return slices.DeleteFunc(HostTransports(), func(name string) bool { return !slices.Contains(names, name) })
}

// On is OnHost for the given transports. A subtest is named after its function.
func On(t *testing.T, transports []string, tests ...func(*Test)) {
	for _, test := range tests {
		each(t, nameOf(test), transports, test)
	}
}

func nameOf(test func(*Test)) string {
	name := runtime.FuncForPC(reflect.ValueOf(test).Pointer()).Name()
	return name[strings.LastIndex(name, ".")+1:]
}

func each(t *testing.T, name string, transports []string, test func(*Test)) {
	for _, transport := range withChosenVariant(transports) {
		t.Run(name+"/"+strings.ReplaceAll(transport, "/", "-"), func(t *testing.T) {
			t.Parallel()
			test(&Test{T: t, Side: Begin(t, transport)})
		})
	}
}

// running counts the tests in this process. Leaks are looked for whenever the last one ends,
// so -parallel 1 tells exactly which test is at fault.
var running struct {
	sync.Mutex
	count int
	works map[string]error
}

// Begin returns the side of a test or benchmark that On does not run.
func Begin(t testing.TB, transport string) *Side {
	running.Lock()
	defer running.Unlock()
	if err := probe(transport); err != nil {
		Unavailable(t, err)
	}
	running.count++
	t.Cleanup(func() {
		running.Lock()
		defer running.Unlock()
		if running.count--; running.count == 0 {
			assert.Empty(t, Leaks(), "left in the test's process by this test or one beside it")
		}
	})
	return newSide(t.Context(), t, transport)
}

func probe(transport string) error {
	if transport, _ = splitVariant(transport); transport == Rails {
		transport = "socket"
	}
	err, known := running.works[transport]
	if !known {
		found, discoverErr := endpoint.Discover(endpoint.Config{Transports: []string{transport}})
		for _, t := range found {
			err = t.Err
		}
		if running.works == nil {
			running.works = map[string]error{}
		}
		err = errors.Join(discoverErr, err)
		running.works[transport] = err
	}
	return err
}

// Unavailable skips a test that this machine cannot run, or fails it if CI is set.
func Unavailable(t testing.TB, why error) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatal("CI must run this test: ", why)
	}
	t.Skip(why)
}

// SendsToStoppedPeer reports whether a Send can return while the peer's process does not run.
// Elsewhere a message depends on its sender until the peer's library has it.
func SendsToStoppedPeer(transport string) bool { return !ByName(transport) && transport != Rails }

// MayStillArrive reports whether a Send that was cancelled says so, on a transport where it may.
func MayStillArrive(transport string, err error) bool {
	return err != nil && transport != "shm" && transport != "socket" && strings.Contains(err.Error(), "may still arrive")
}
