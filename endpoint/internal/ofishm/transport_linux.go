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
	found, err := ofi.Discover(ofi.Query{
		Provider: "shm", Type: ofi.RDM, Threading: ofi.ThreadDomain, MRMode: ofi.MRNone, TxSize: queueSize, RxSize: queueSize,
	})
	if err != nil {
		return nil, errors.Join(checkSpace(), err)
	}
	neighbourhood, err := neighbourhood()
	if err != nil {
		return nil, err
	}
	t := &transport{info: driver.Info{
		Name: deviceName, NUMA: -1, Detail: "libfabric " + version.String() + ", provider shm",
		Dialect: fmt.Sprintf("libfabric %v on host %x", version, neighbourhood[:8]),
	}}
	t.fabric, err = ofi.OpenFabric(found.Found[0])
	return t, err
}

const deviceName = "shm"

// neighbourhood is equal for processes that can open each other's files in the folder.
// They must also mean the same by a process id, since the provider tests its peer by writing to it.
func neighbourhood() (sum [sha256.Size]byte, err error) {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	var shm, pids unix.Stat_t
	if err = errors.Join(err, unix.Stat(folder, &shm), unix.Stat("/proc/self/ns/pid", &pids)); err != nil {
		return sum, fmt.Errorf("identify this host: %w", err)
	}
	return sha256.Sum256(fmt.Append(boot, shm.Dev, shm.Ino, pids.Ino, os.Geteuid())), nil
}

func (t *transport) Devices(driver.Route) ([]driver.Device, error) { return []driver.Device{t}, nil }

func (t *transport) Close() error { return t.fabric.Close() }

func (t *transport) Info() driver.Info { return t.info }

func (t *transport) Prepare(setup driver.Setup) (_ driver.Pending, err error) {
	l := &link{mine: filesOf(setup.Secret, setup.Dialer), theirs: filesOf(setup.Secret, !setup.Dialer)}
	sweep()
	defer l.resources.CloseIf(&err)
	l.resources.Push(l.removeFiles)
	if err := l.in.create(l.mine, &l.resources); err != nil {
		return nil, err
	}
	if l.port, err = openPort(t.fabric, l.mine, l.theirs); err != nil {
		return nil, err
	}
	l.resources.Push(l.port.close)
	return l, nil
}
