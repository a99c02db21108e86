// Package stage moves GPU memory through page-locked host buffers.
package stage

import (
	"errors"

	"github.com/weft/weft/endpoint/internal/bell"
	"github.com/weft/weft/endpoint/internal/driver"
)

type Gather struct{}

func NewGather(*bell.Bell) *Gather { return &Gather{} }
func (*Gather) Push(driver.Buffer) {}
func (*Gather) Flush()             {}
func (*Gather) Take() []byte       { return nil }
func (*Gather) Release()           {}
func (*Gather) Arm() bool          { return true }
func (*Gather) Err() error         { return nil }
func (*Gather) Rest()              {}
func (*Gather) Close()             {}

type Scatter struct{}

func NewScatter(*bell.Bell) *Scatter          { return &Scatter{} }
func (*Scatter) Reserve(driver.Buffer) []byte { return nil }
func (*Scatter) Commit()                      {}
func (*Scatter) Flush()                       {}
func (*Scatter) Settled() int                 { return 0 }
func (*Scatter) Arm() bool                    { return true }
func (*Scatter) Err() error                   { return nil }
func (*Scatter) Rest()                        {}
func (*Scatter) Close()                       {}

func Read(dst []byte, src driver.Buffer) error  { return errors.ErrUnsupported }
func Write(dst driver.Buffer, src []byte) error { return errors.ErrUnsupported }
