package verbsdriver

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/weft/weft/internal/unwind"
	"github.com/weft/weft/verbs"
)

// A device is an open RDMA device, with a goroutine that passes its events on to the queues.
type device struct {
	resources unwind.Stack
	native    *verbs.Device
	info      verbs.DeviceInfo
	pd        *verbs.PD
	doubtful  bool // a port has gone down; only for the goroutine

	mu     sync.Mutex
	ports  []verbs.PortInfo // none after a fault
	fault  error
	queues map[*queue]struct{}
}

func openDevice(name string) (_ *device, err error) {
	if _, err := verbs.Probe(name); err != nil {
		return nil, err
	}
	d := &device{queues: map[*queue]struct{}{}}
	defer d.resources.CloseIf(&err)
	if d.native, err = verbs.Open(name); d.resources.Keep(d.native, err) != nil {
		return nil, err
	}
	if d.pd, err = d.native.NewPD(); d.resources.Keep(d.pd, err) != nil {
		return nil, err
	}
	d.info = d.native.Info()
	d.ports = d.info.Ports

	ctx, stop := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() { d.watch(ctx) })
	d.resources.Push(func() error {
		stop()
		watching.Wait()
		return nil
	})
	return d, nil
}

// watch leaves events of queue pairs alone: their requests fail, which says as much.
func (d *device) watch(ctx context.Context) {
	var fault error
	for fault == nil {
		switch event, err := d.nextEvent(ctx); {
		case ctx.Err() != nil:
			return
		case errors.Is(err, context.DeadlineExceeded):
			if names, err := verbs.Names(); err == nil && !slices.Contains(names, d.info.Name) {
				fault = fmt.Errorf("%s was removed: %w", d.info.Name, syscall.ENODEV)
			}
		case err != nil:
			fault = err
		case event.Type == verbs.DeviceFatal:
			fault = fmt.Errorf("%s failed or was removed: %w", d.info.Name, syscall.ENODEV)
		case event.Port != 0:
			d.doubtful = event.Type == verbs.PortDown || d.doubtful && event.Type != verbs.PortUp
			d.refresh()
		}
	}
	d.update(func() error { return fault })
}

// nextEvent gives up now and then while a port is down. Some drivers announce their device's
// removal with no other event than that.
func (d *device) nextEvent(ctx context.Context) (verbs.Event, error) {
	if d.doubtful {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, 500*time.Millisecond)
		defer cancel()
	}
	return d.native.NextEvent(ctx)
}

func (d *device) refresh() {
	d.update(func() error {
		// A query can fail for want of a descriptor. Only an event condemns the device.
		if ports, err := d.native.Ports(); err == nil {
			d.ports = ports
		}
		return nil
	})
}

// update applies a change, whose error is the device's end, and fails the queues that it strands.
func (d *device) update(change func() error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.fault != nil {
		return
	}
	if d.fault = change(); d.fault != nil {
		d.ports = nil
	}
	for q := range d.queues {
		if _, err := d.find(q.port.Number, q.gid); err != nil {
			q.strand(err)
		}
	}
}

// find returns gid with the index that it has now. It runs under d.mu.
//
// A port that is down keeps its queues: their retries ride out a short loss of the link.
func (d *device) find(port int, gid verbs.GIDEntry) (verbs.GIDEntry, error) {
	if d.fault != nil {
		return gid, d.fault
	}
	table := d.ports[port-1].GIDs
	i := slices.IndexFunc(table, func(e verbs.GIDEntry) bool {
		return e.GID == gid.GID && e.Type == gid.Type && (e.Index == gid.Index || e.Interface == gid.Interface)
	})
	if i < 0 {
		return gid, fmt.Errorf("%s has lost %v, with its interface or its address: %w", d.info.Name, gid, syscall.ENETDOWN)
	}
	return table[i], nil
}

// enrol gives q its port and GID as they are now, and from then on the news of them.
func (d *device) enrol(q *queue, port int, gid verbs.GIDEntry) (err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if q.gid, err = d.find(port, gid); err != nil {
		return err
	}
	if q.port = d.ports[port-1]; !q.port.Active {
		return portDown(d.info, q.port)
	}
	d.queues[q] = struct{}{}
	q.resources.Push(func() error {
		d.mu.Lock()
		defer d.mu.Unlock()
		delete(d.queues, q)
		return nil
	})
	return nil
}

func (d *device) state() ([]verbs.PortInfo, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.ports, d.fault
}

func (d *device) alive() bool {
	_, fault := d.state()
	return fault == nil
}
