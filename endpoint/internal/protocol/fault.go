package protocol

import (
	"fmt"
	"runtime/debug"
	"unsafe"

	"github.com/weft/weft/endpoint/internal/bulk"
	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/internal/registry"
)

// Memory that a program has mapped itself can fault: its file may be cut short, or be sparse on a full
// disk, or some pages may not be writable. A peer's operation on such a region first touches each page,
// and is refused if one faults. A fault that arises after that ends the connection.

const pageSize = 4096

type memoryFault interface{ Addr() uintptr }

// surviveFaults runs f, and returns an error if it met a memory fault.
func surviveFaults(f func()) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if failure := recover(); failure != nil {
			fault, ok := failure.(memoryFault)
			if !ok {
				panic(failure)
			}
			err = fmt.Errorf("a region's memory at %#x faulted in the middle of its transfer", fault.Addr())
		}
	}()
	f()
	return nil
}

// faults reports whether some page of b cannot be read, or written.
func faults(b driver.Buffer, write bool) bool {
	return surviveFaults(func() { touch(b.Bytes(), write) }) != nil
}

// touch loads one byte of each page, and perhaps stores it again.
func touch(p []byte, write bool) {
	start := int(uintptr(unsafe.Pointer(unsafe.SliceData(p))) % pageSize)
	for offset := 0; offset < len(p); offset += pageSize - (start+offset)%pageSize {
		var saved [1]byte
		if bulk.Copy(saved[:], p[offset:]); write {
			bulk.Copy(p[offset:], saved[:])
		}
	}
}

func (c *Conn) pollGuarded(until *Op) (moved bool) {
	if err := surviveFaults(func() { moved = c.poll(until) }); err != nil {
		c.Lose(err)
		return true
	}
	return moved
}

// emitGuarded reports false if a fault has ended the connection.
func (c *Conn) emitGuarded() bool {
	if c.fragile == 0 {
		c.emitPayloads()
	} else if err := surviveFaults(c.emitPayloads); err != nil {
		c.Lose(err)
		return false
	}
	return true
}

// isCallers reports whether a region's memory is the program's own, rather than from Alloc.
func isCallers(region *registry.Region) bool {
	whole, _ := region.Parent()
	return whole.Registered()
}
