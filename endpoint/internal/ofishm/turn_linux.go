package ofishm

import (
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/endpoint/internal/driver"
)

// turnTimeout bounds the wait for a process that was stopped in its turn.
const turnTimeout = 4 * time.Second

// contender lets one goroutine of this process at a time try the folder's lock.
var contender sync.Mutex

// inTurn runs create while no other link on this host makes its files. Two that had both
// found room for one would fill the folder under the provider, which gives SIGBUS.
func inTurn(create func() error) error {
	ctx, cancel := context.WithTimeoutCause(context.Background(), turnTimeout,
		fmt.Errorf("other processes have kept %s locked for %v", folder, turnTimeout))
	defer cancel()
	contender.Lock()
	defer contender.Unlock()
	lock, err := os.Open(folder)
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }() // unlocks it
	if err := driver.Retry(ctx, func() (bool, error) {
		err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == unix.EWOULDBLOCK {
			return false, nil
		}
		return true, os.NewSyscallError("lock "+folder, err)
	}); err != nil {
		return err
	}
	return create()
}
