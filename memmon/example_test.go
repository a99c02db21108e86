//go:build linux && cgo

package memmon_test

import (
	"fmt"
	"log"

	"github.com/weft/weft/memmon"
)

// An allocator that replaces pages in a way that the monitor cannot hear says so, and every cache hears it.
func ExampleNotify() {
	monitor, err := memmon.Open()
	if err != nil {
		log.Fatal(err)
	}
	defer monitor.Close()

	memmon.Notify(memmon.Range{Start: 0x10000, End: 0x12000})

	if monitor.Changed() {
		monitor.Drain(func(gone memmon.Range) { fmt.Printf("forget %#x to %#x\n", gone.Start, gone.End) })
	}
	// Output: forget 0x10000 to 0x12000
}
