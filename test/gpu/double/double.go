//go:build linux && cgo

package double

import (
	"cmp"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/cgo/cuda/cudatest"
)

//go:embed testdata/libcuda.c
var source string

// loaded holds the variant of the double that this process was started with.
const loaded = "WEFT_GPU_DOUBLE_LOADED"

// A Variant is a build of the double.
type Variant string

// The variants.
const (
	Current   Variant = "CURRENT"
	OldDriver Variant = "OLD_DRIVER" // has neither batches nor dmabuf
	NoGPU     Variant = "NO_GPU"
	Broken    Variant = "BROKEN" // cannot be loaded, which hides any real driver
)

// Loaded returns the variant in use, or "" on a real GPU.
func Loaded() Variant { return Variant(os.Getenv(loaded)) }

// Main returns the status of run, for TestMain. The loader reads its path only at start,
// so the double takes a child process.
func Main(run func() int) int {
	_, noGPU := os.Stat("/dev/nvidiactl")
	if Loaded() != "" || noGPU == nil && os.Getenv("WEFT_GPU_DOUBLE") == "" {
		return run()
	}
	if err := rerun(Current, os.Args[1:], func(child *exec.Cmd) error {
		child.Stdout, child.Stderr = os.Stdout, os.Stderr
		return child.Run()
	}); err != nil {
		fmt.Fprintln(os.Stderr, "run the tests against the double:", err)
		return 1
	}
	return 0
}

// Rerun runs the tests that match pattern in a child with another variant.
func Rerun(t *testing.T, variant Variant, pattern string) {
	t.Helper()
	var output []byte
	err := rerun(variant, []string{"-test.v", "-test.timeout=2m", "-test.run=" + pattern}, func(child *exec.Cmd) (err error) {
		output, err = child.CombinedOutput()
		return err
	})
	require.NoError(t, err, "%s", output)
	require.Contains(t, string(output), "--- PASS")
}

func rerun(variant Variant, arguments []string, run func(*exec.Cmd) error) error {
	dir, err := os.MkdirTemp("", "libcuda")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	if err := build(variant, filepath.Join(dir, "libcuda.so.1")); err != nil {
		return err
	}
	child := exec.Command(os.Args[0], arguments...)
	path := strings.TrimSuffix(dir+":"+os.Getenv("LD_LIBRARY_PATH"), ":")
	child.Env = append(os.Environ(), "LD_LIBRARY_PATH="+path, loaded+"="+string(variant))
	return run(child)
}

func build(variant Variant, library string) error {
	if variant == Broken {
		return os.WriteFile(library, nil, 0o600)
	}
	compiler := exec.Command(cmp.Or(os.Getenv("CC"), "cc"), "-shared", "-fPIC", "-pthread", "-D"+string(variant), "-o", library, "-xc", "-")
	compiler.Stdin = strings.NewReader(source)
	if output, err := compiler.CombinedOutput(); err != nil {
		return fmt.Errorf("compile the double: %w\n%s", err, output)
	}
	return nil
}

// A Variable is a counter or a switch of the double in this process.
type Variable int

// The counters, and then the switches.
const (
	Contexts Variable = iota
	Allocations
	LockedBytes
	Streams
	Events
	Calls  // calls that asked for copies
	Copies // the copies that they asked for

	Stall      // copies wait
	FailCalls  // calls that ask for copies fail
	FailEvents // copies are reported to have failed
	FailLocks  // page-locking fails
)

// Need skips a test that reads or sets a variable, on a real GPU.
func Need(t testing.TB) {
	t.Helper()
	if Loaded() == "" {
		t.Skip("needs the driver's double: set WEFT_GPU_DOUBLE=1")
	}
}

// Get returns a counter.
func (v Variable) Get() int {
	var value int64
	must(cudatest.Call("double_get", v, &value))
	return int(value)
}

// Set turns a switch on or off.
func (v Variable) Set(on bool) {
	value := 0
	if on {
		value = 1
	}
	must(cudatest.Call("double_set", v, value))
}

// Held returns the counters of what has yet to be freed.
func Held() map[string]int {
	return map[string]int{
		"contexts": Contexts.Get(), "allocations": Allocations.Get(), "locked bytes": LockedBytes.Get(),
		"streams": Streams.Get(), "events": Events.Get(),
	}
}

func must(err error) {
	if err != nil {
		panic(fmt.Errorf("the double is not loaded: %w", err))
	}
}
