// Package rdmatest gives tests the RDMA devices that ci/softroce provides.
package rdmatest

import (
	"context"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/lifetime"
)

// Addr returns the IP address of the device to test on, or skips the test.
func Addr(t testing.TB) netip.Addr {
	t.Helper()
	text := os.Getenv("WEFT_RDMA_ADDR")
	if text == "" {
		t.Skip("WEFT_RDMA_ADDR is not set; run this under ci/softroce")
	}
	addr, err := netip.ParseAddr(text)
	require.NoError(t, err, "WEFT_RDMA_ADDR")
	return addr
}

// NeedGuest skips a test that may not run on a real host, such as one that changes devices.
func NeedGuest(t testing.TB) {
	t.Helper()
	Addr(t)
	if os.Getenv("WEFT_RDMA_GUEST") != "1" {
		t.Skip("this runs only in the guest: WEFT_RDMA_GUEST=1 ci/softroce")
	}
}

// Own takes a constructor's results, and closes the object at the end of the test.
func Own[T io.Closer](object T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, object.Close()) })
		return object
	}
}

// Patience returns a context that outlasts anything that works, even under emulation.
func Patience(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// Run runs a command line without a shell, and returns its output.
func Run(t require.TestingT, format string, args ...any) string {
	words := strings.Fields(fmt.Sprintf(format, args...))
	output, err := exec.Command(words[0], words[1:]...).CombinedOutput()
	require.NoError(t, err, "%v: %s", words, output)
	return string(output)
}

// CheckLeaks fails the test if it ends with other native handles open than it began with.
// Call it first, so that its check runs last.
func CheckLeaks(t testing.TB) {
	before := lifetime.Live()
	t.Cleanup(func() { require.Equal(t, before, lifetime.Live(), "native handles") })
}

// CheckKernelLeaks is CheckLeaks, and in the guest compares the kernel's counts too.
func CheckKernelLeaks(t testing.TB) {
	Addr(t)
	CheckLeaks(t)
	if os.Getenv("WEFT_RDMA_GUEST") != "1" { // other programs may be using a real card
		return
	}
	before := kernelCounts(t)
	t.Cleanup(func() {
		after := kernelCounts(t)
		for tries := 0; after != before && tries < 50; tries++ { // the kernel frees some things later
			time.Sleep(100 * time.Millisecond)
			after = kernelCounts(t)
		}
		require.Equal(t, before, after, "rdma resource")
	})
}

// kernelCounts leaves out scratch devices, and device contexts: librdmacm keeps one for good.
func kernelCounts(t testing.TB) string {
	return regexp.MustCompile(`ctx \d+ |.*scratch.*\n`).ReplaceAllString(Run(t, "rdma resource"), "")
}

// A Scratch is a Soft-RoCE device that one test has to itself.
type Scratch struct {
	Name, Interface string
}

var scratches atomic.Int32

// NewScratch adds a device with the given addresses, such as "fd00:20::1/64", to the guest.
func NewScratch(t testing.TB, prefixes ...string) Scratch {
	t.Helper()
	NeedGuest(t)
	n := os.Getpid()*100 + int(scratches.Add(1)) // one guest may run several test programs
	s := Scratch{Name: fmt.Sprintf("rxe_scratch%d", n), Interface: fmt.Sprintf("scratch%d", n)}
	Run(t, "ip link add %s mtu 9000 up type dummy", s.Interface)
	// It is only put out of use, since removal would wait for librdmacm to close it.
	t.Cleanup(func() { _ = exec.Command("ip", "link", "set", s.Interface, "down").Run() }) // fails after Unplug
	for _, prefix := range prefixes {
		Run(t, "ip address add %s dev %s nodad", prefix, s.Interface)
	}
	Run(t, "rdma link add %s type rxe netdev %s", s.Name, s.Interface)
	return s
}

// Unplug starts the device's removal. The channel reports its end, which comes only once
// every process has closed the device.
func (s Scratch) Unplug() <-chan error {
	removed := make(chan error, 1)
	go func() { removed <- exec.Command("ip", "link", "delete", s.Interface).Run() }()
	return removed
}
