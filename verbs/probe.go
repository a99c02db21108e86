package verbs

import (
	"errors"
	"io"
	"os"

	"github.com/weft/weft/internal/unwind"
	"github.com/weft/weft/mr"
)

// Probe proves that this process can use the named device: it opens it, allocates a
// protection domain, registers a page and creates a completion queue and a reliable queue
// pair. It releases all that in reverse order, whichever step fails. If the device could be
// opened, its description comes back even with an error.
func Probe(name string) (DeviceInfo, error) {
	var p probe
	err := acquireAndRelease(p.steps(name))
	return p.info, err
}

type probe struct {
	info   DeviceInfo
	device *Device
	pd     *PD
	cq     *CQ
}

// An acquisition's result means nothing if it has an error.
type acquisition func() (io.Closer, error)

func (p *probe) steps(name string) []acquisition {
	return []acquisition{
		func() (_ io.Closer, err error) {
			if p.device, err = Open(name); err == nil {
				p.info = p.device.info
			}
			return p.device, err
		},
		func() (_ io.Closer, err error) {
			p.pd, err = p.device.NewPD()
			return p.pd, err
		},
		func() (io.Closer, error) {
			return p.pd.Register(make([]byte, os.Getpagesize()), mr.Local, RelaxedOrdering)
		},
		func() (_ io.Closer, err error) {
			p.cq, err = p.device.NewCQ(2)
			return p.cq, err
		},
		func() (io.Closer, error) { return p.pd.NewQP(QPConfig{SendCQ: p.cq, SendDepth: 1, RecvDepth: 1}) },
	}
}

func acquireAndRelease(steps []acquisition) (err error) {
	var held unwind.Stack
	for _, acquire := range steps {
		if err = held.Keep(acquire()); err != nil {
			break
		}
	}
	return errors.Join(err, held.Close())
}
