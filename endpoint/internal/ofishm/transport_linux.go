package ofishm

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/ofi"
)

var query = ofi.Query{Provider: "shm", Type: ofi.RDM, Threading: ofi.ThreadDomain, MRMode: ofi.MRNone, TxSize: queueSize, RxSize: queueSize}

// A transport is also its only device.
type transport struct {
	info   driver.Info
	fabric *ofi.Fabric
}

// Open returns the transport, or the reason why it cannot work here.
func Open(options driver.Options) (driver.Transport, error) {
	if len(options.Devices) > 0 && !slices.Contains(options.Devices, deviceName) {
		return nil, fmt.Errorf("the devices %q do not include %q", options.Devices, deviceName)
	}
	version, err := ofi.LibraryVersion()
	if err != nil {
		return nil, err
	}
	sweep()
	found, err := ofi.Discover(query)
	if err != nil {
		return nil, errors.Join(checkSpace(), err)
	}
	neighbourhood, pids, err := whereabouts()
	if err != nil {
		return nil, err
	}
	t := &transport{info: driver.Info{
		Name: deviceName, NUMA: -1, Detail: fmt.Sprintf("libfabric %v, provider shm, PID namespace %d", version, pids),
		Dialect: fmt.Sprintf("libfabric %v with the host, /dev/shm and user %x", version, neighbourhood[:8]),
	}}
	t.fabric, err = ofi.OpenFabric(found.Found[0])
	return t, err
}

const deviceName = "shm"

// whereabouts returns a sum that is equal for processes that can open each other's files
// in the folder, and this one's PID namespace.
func whereabouts() (sum [sha256.Size]byte, namespace uint64, err error) {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	var shm, pids unix.Stat_t
	if err = errors.Join(err, unix.Stat(folder, &shm), unix.Stat("/proc/self/ns/pid", &pids)); err != nil {
		return sum, 0, fmt.Errorf("identify this host: %w", err)
	}
	return sha256.Sum256(fmt.Append(boot, shm.Dev, shm.Ino, os.Geteuid())), pids.Ino, nil
}

func (t *transport) Devices(driver.Route) ([]driver.Device, error) { return []driver.Device{t}, nil }

func (t *transport) Close() error { return t.fabric.Close() }

func (t *transport) Info() driver.Info { return t.info }

func (t *transport) Prepare(setup driver.Setup) (_ driver.Pending, err error) {
	l := &link{mine: filesOf(setup.Secret, setup.Dialer), theirs: filesOf(setup.Secret, !setup.Dialer)}
	sweep()
	defer l.resources.CloseIf(&err)
	l.resources.Push(l.removeFiles)
	info, err := t.infoFor(setup.Peer)
	if err != nil {
		return nil, err
	}
	if err := inTurn(func() error {
		if err := l.in.create(l.mine, &l.resources); err != nil {
			return err
		}
		return l.port.open(t.fabric, info, l.mine, &l.resources)
	}); err != nil {
		return nil, err
	}
	return l, nil
}

// infoFor keeps the provider from testing a peer in another PID namespace by writing to the process
// of that number, which would be some other. Endpoints for GPU memory make no such test.
func (t *transport) infoFor(peer driver.Info) (*ofi.Info, error) {
	if peer.Detail == t.info.Detail {
		return t.fabric.Info(), nil
	}
	distant := query
	distant.Caps, distant.MRMode = ofi.CapMsg|ofi.CapHMEM, ofi.MRHMEM
	found, err := ofi.Discover(distant)
	if err != nil {
		return nil, fmt.Errorf("the peer is in another PID namespace: %w", err)
	}
	return found.Found[0], nil
}
