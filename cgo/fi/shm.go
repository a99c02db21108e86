//go:build linux && cgo

package fi

// #include "binding.h"
import "C"

import (
	"bytes"
	"fmt"
	"os"
)

// CloseKeepingMapped closes the shm endpoint whose file in /dev/shm has that name, but
// leaves the file mapped until unmap is called.
func (e Endpoint) CloseKeepingMapped(name string) (unmap func(), err error) {
	path := "/dev/shm/" + name
	start, size, err := mappingOf(path)
	if err != nil {
		return nil, err
	}
	_ = os.Remove(path) // as closing is about to, so that no other process maps it meanwhile
	if err := e.released(C.weft_fi_close_keeping(e.c(), start, size)); err != nil {
		return nil, err
	}
	return func() { C.weft_fi_unmap(start, size) }, nil
}

func mappingOf(path string) (start C.uintptr_t, size C.size_t, err error) {
	maps, err := os.ReadFile("/proc/self/maps")
	if err != nil {
		return 0, 0, err
	}
	// The folder may be a link, and the file may have been removed.
	name := path[len("/dev"):]
	at := max(bytes.Index(maps, []byte(name+"\n")), bytes.Index(maps, []byte(name+" (deleted)\n")))
	if at < 0 {
		return 0, 0, fmt.Errorf("the mapping of %s: %w", path, os.ErrNotExist)
	}
	var end C.uintptr_t
	_, err = fmt.Sscanf(string(maps[bytes.LastIndexByte(maps[:at], '\n')+1:at]), "%x-%x", &start, &end)
	return start, end - start, err
}
