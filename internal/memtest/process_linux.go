package memtest

import (
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

const childVariable = "WEFT_MEMTEST_CHILD"

// InChild runs body in a new process that runs only the calling test, so that body
// may restrict that process for good. It has none of root's powers but to read files.
func InChild(t *testing.T, body func()) {
	if os.Getenv(childVariable) == t.Name() {
		body()
		return
	}
	parts := strings.Split(t.Name(), "/")
	for i, part := range parts {
		parts[i] = "^" + regexp.QuoteMeta(part) + "$"
	}
	self, err := os.Executable()
	require.NoError(t, err)
	child := exec.CommandContext(t.Context(), self, "-test.v", "-test.timeout=5m", "-test.run="+strings.Join(parts, "/"))
	child.Env = append(os.Environ(), childVariable+"="+t.Name())
	output, err := runUnprivileged(child)
	require.NoError(t, err, "%s", output)
	if strings.Contains(string(output), "--- SKIP: "+t.Name()+" ") {
		t.Skipf("%s", output)
	}
	require.Contains(t, string(output), "--- PASS: "+t.Name()+" ")
}

// runUnprivileged starts child from a thread that has given up its capabilities, and
// that ends with its goroutine. The child cannot do that for itself: each of its threads
// would get credentials of its own, and ibverbs serves only those that opened the device.
func runUnprivileged(child *exec.Cmd) (output []byte, err error) {
	var starter sync.WaitGroup
	starter.Go(func() {
		DropCapabilities()
		output, err = child.CombinedOutput()
	})
	starter.Wait()
	return output, err
}

// DropCapabilities denies root's powers, but to read files, to the processes that this
// goroutine starts. It must end without unlocking its thread.
func DropCapabilities() {
	runtime.LockOSThread()
	for capability := range uintptr(unix.CAP_LAST_CAP + 1) {
		if capability != unix.CAP_DAC_OVERRIDE {
			_ = unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0) // only root has any to drop
		}
	}
}

// DenyUserfaultfd makes that system call fail with EPERM in this process from now
// on, as Docker's default profile does.
func DenyUserfaultfd(t *testing.T) { DenyCall(t, unix.SYS_USERFAULTFD) }

// DenyCall is DenyUserfaultfd for any system call.
func DenyCall(t require.TestingT, number uint32) {
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // the number of the call
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: number, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	require.NoError(t, unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
	thread, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC,
		uintptr(unsafe.Pointer(&program)))
	require.Zero(t, errno)
	require.Zero(t, thread, "this thread could not take the filter")
}

// LimitMemlock sets RLIMIT_MEMLOCK for good. Call it in InChild, since root is exempt.
func LimitMemlock(t *testing.T, limit uint64) {
	if err := unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: limit, Max: limit}); err != nil {
		t.Skipf("cannot set RLIMIT_MEMLOCK to %d: %v", limit, err)
	}
}

// SetProcessors sets GOMAXPROCS until the test ends.
func SetProcessors(t *testing.T, n int) {
	old := runtime.GOMAXPROCS(n)
	t.Cleanup(func() { runtime.GOMAXPROCS(old) })
}

// Repeat calls work over and over on another goroutine until the test ends.
func Repeat(t *testing.T, work func()) {
	var worker sync.WaitGroup
	worker.Go(func() {
		for t.Context().Err() == nil {
			work()
			runtime.Gosched()
		}
	})
	t.Cleanup(worker.Wait)
}
