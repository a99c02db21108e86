package harness

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

const (
	isolatedVariable = "WEFT_HARNESS_ISOLATED"
	// ShmFolder is where the shm transport meets a peer of another network namespace.
	ShmFolder = "/dev/shm"
	// ShmMapping is how /proc names the memory of a connection over shm.
	ShmMapping = "/memfd:weft-shm"
	// RegionMapping is how it names that of a region which peers can map.
	RegionMapping = "/memfd:weft-region"
)

var (
	notIsolated   error
	hasOwnNetwork bool
)

// HasOwnNetwork reports whether [MainInOwnNetwork] got one.
func HasOwnNetwork() bool { return hasOwnNetwork }

// isolate runs this program again with a ShmFolder of its own, so that every file in there is
// a test's. It returns in that run, or if there can be none.
func isolate(namespaces uintptr) {
	switch os.Getenv(isolatedVariable) {
	case "begun":
		hasOwnNetwork = namespaces&unix.CLONE_NEWNET != 0
		notIsolated = errors.Join(MountShm("75%"), os.Setenv(isolatedVariable, "done"))
		return
	case "done": // by a parent, whose other tests share the folder
		return
	}
	again := self(os.Args[1:]...)
	again.Env = append(os.Environ(), isolatedVariable+"=begun")
	again.Stdin, again.Stdout = os.Stdin, os.Stdout
	again.SysProcAttr.Cloneflags = unix.CLONE_NEWNS | namespaces
	if uid := os.Geteuid(); uid != 0 {
		again.SysProcAttr.Cloneflags |= unix.CLONE_NEWUSER
		again.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: uid, Size: 1}}
		again.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	runtime.LockOSThread() // the child dies with this thread
	defer runtime.UnlockOSThread()
	if notIsolated = again.Start(); notIsolated != nil {
		return
	}
	if err := again.Wait(); !again.ProcessState.Exited() {
		fmt.Fprintln(os.Stderr, err)
	}
	os.Exit(again.ProcessState.ExitCode())
}

// self returns a command that runs this program, and that dies with the thread that starts it.
func self(args ...string) *exec.Cmd {
	command := exec.Command("/proc/self/exe", args...)
	command.Args[0] = os.Args[0]
	command.Stderr = os.Stderr
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL}
	return command
}

// ownsShm says that no other test's process has files in ShmFolder once this one is idle.
var ownsShm bool

// MountShm gives a process that has its own mount namespace an empty ShmFolder of a size such as "64m".
func MountShm(size string) error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return os.NewSyscallError("make mounts private", err)
	}
	err := unix.Mount("tmpfs", ShmFolder, "tmpfs", 0, "size="+size)
	ownsShm = err == nil
	return os.NewSyscallError("mount "+ShmFolder, err)
}

// NeedNamespaces is for tests whose peers have namespaces of their own.
func NeedNamespaces(t testing.TB) {
	if notIsolated != nil {
		Unavailable(t, fmt.Errorf("cannot make namespaces: %w", notIsolated))
	}
}
