//go:build linux && cgo

package cudatest

// #cgo LDFLAGS: -ldl
// #include <stdint.h>
// int weft_cudatest_call(uintptr_t context, const char *name, const uintptr_t *arguments);
import "C"

import (
	"fmt"
	"reflect"
	"runtime"
	"unsafe"
)

// Call calls the driver by name, with no context. Arguments are integers, pointers or slices.
func Call(name string, arguments ...any) error { return call(0, name, arguments) }

func call(context uintptr, name string, arguments []any) error {
	var pinner runtime.Pinner
	defer pinner.Unpin()
	var words [11]C.uintptr_t
	for i, argument := range arguments {
		switch v := reflect.ValueOf(argument); {
		case v.CanInt():
			words[i] = C.uintptr_t(v.Int())
		case v.CanUint():
			words[i] = C.uintptr_t(v.Uint())
		default:
			pinner.Pin(v.UnsafePointer())
			words[i] = C.uintptr_t(v.Pointer())
		}
	}
	if result := C.weft_cudatest_call(C.uintptr_t(context), (*C.char)(unsafe.Pointer(&text(name)[0])), &words[0]); result != 0 {
		return fmt.Errorf("%s: result %d", name, result)
	}
	return nil
}

func text(s string) []byte { return append([]byte(s), 0) }
