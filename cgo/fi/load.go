//go:build linux && cgo

package fi

// #cgo LDFLAGS: -ldl
// #include "binding.h"
import "C"

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"unsafe"
)

// Load opens and initialises a private copy of libfabric, and returns its version. It must
// not run concurrently or after a success.
//
// The libraries behind it see defaults for the variables that are unset. Afterwards the C
// environment, the signal handlers and the thread's affinity are as they were; Go's
// environment is never touched. What the copy opens is close-on-exec.
func Load(defaults map[string]string) (version uint32, err error) {
	before := Environment()
	defer func() {
		for name := range Environment() {
			// What Go knows of was set by the program meanwhile.
			if _, ours := os.LookupEnv(name); !ours && !before[name] {
				C.unsetenv(cString(name))
			}
		}
	}()
	for name, value := range defaults {
		C.setenv(cString(name), cString(value), 0)
	}
	syscall.ForkLock.RLock() // the libraries behind it open files while they load
	complaint := C.weft_fi_load()
	syscall.ForkLock.RUnlock()
	if complaint != nil {
		defer C.free(unsafe.Pointer(complaint))
		return 0, fmt.Errorf("%s: %w", C.GoString(complaint), errors.ErrUnsupported)
	}
	return uint32(C.weft_fi_version()), nil
}

// SetVariable makes the private copy, and nothing else, see value for an environment variable. An
// empty value hides it. The library reads most variables during Load. Calls must not be concurrent.
func SetVariable(name, value string) { C.weft_fi_set_variable(C.CString(name), C.CString(value)) }

// Environment returns the names in the C library's environment. It needs no Load, so
// that tests can compare before and after.
func Environment() map[string]bool {
	names := map[string]bool{}
	for i := C.int(0); ; i++ {
		entry := C.weft_fi_environ(i)
		if entry == nil {
			return names
		}
		name, _, _ := strings.Cut(C.GoString(entry), "=")
		names[name] = true
	}
}

// cString is for C functions that do not keep their argument.
func cString(s string) *C.char { return (*C.char)(unsafe.Pointer(&append([]byte(s), 0)[0])) }
