package bulk

import (
	"fmt"
	"runtime/debug"
)

type memoryFault interface{ Addr() uintptr }

// SurviveFaults runs f, and returns an error if it met a memory fault.
func SurviveFaults(f func()) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if failure := recover(); failure != nil {
			fault, ok := failure.(memoryFault)
			if !ok {
				panic(failure)
			}
			err = fmt.Errorf("memory at %#x faulted in the middle of its transfer", fault.Addr())
		}
	}()
	f()
	return nil
}
