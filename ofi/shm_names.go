package ofi

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
)

// The shm provider remembers for ever where it mapped the file of each name, and crashes when a
// name comes back, in this process or from a restarted peer. So it never gets one twice. It makes
// those of "fi_shm://" unique itself. For any other, the endpoint's file gets a random ending, and
// the name that was asked for is a second link to it, which Insert follows.
const (
	shmFolder    = "/dev/shm/"
	uniquePrefix = "fi_shm://"
	chosenPrefix = "fi_ns://"
	endingMark   = "~"

	// maxShmName leaves room for the endings in what the provider sends to a peer unchecked.
	maxShmName = 128
)

func (i *Info) isShm() bool { return i.Provider == "shm" }

// fileName returns the name in shmFolder that a stands for.
func fileName(a Address) string {
	name, _ := a.name()
	_, file, _ := strings.Cut(name, "://")
	return file
}

// checkShmName refuses what cannot be a file's name, of which libfabric 2 dies.
func checkShmName(a Address, limit int) error {
	if file := fileName(a); file == "" || file == "." || file == ".." || strings.Contains(file, "/") || len(file) > limit {
		return invalid("%.80q: a name on shm is a prefix such as %s and a file name of 1 to %d bytes", a, chosenPrefix, limit)
	}
	return nil
}

// checkShmFile fails unless file could be that of an open endpoint.
func checkShmFile(file string) error {
	found, err := os.Lstat(shmFolder + file)
	if err != nil {
		return fmt.Errorf("%w: %w", err, syscall.ECONNREFUSED)
	}
	if !found.Mode().IsRegular() || found.Size() == 0 {
		return fmt.Errorf("%s is not an endpoint's file: %w", shmFolder+file, syscall.ECONNREFUSED)
	}
	return nil
}

// providerName returns what to call an endpoint for which source was asked, and whether that differs.
func providerName(source Address) (name Address, aliased bool, err error) {
	if err := checkShmName(source, maxShmName); err != nil || strings.HasPrefix(source.String(), uniquePrefix) {
		return source, false, err
	}
	return NamedAddress(chosenPrefix + fileName(source) + endingMark + rand.Text()[:16]), true, nil
}

// resolve returns the provider's name for the endpoint that has the name a now.
func resolve(a Address) (Address, error) {
	if err := checkShmName(a, maxShmName+40); err != nil {
		return nil, err
	}
	file := fileName(a)
	if err := checkShmFile(file); err != nil || strings.HasPrefix(a.String(), uniquePrefix) {
		return a, err
	}
	found, err := os.Lstat(shmFolder + file)
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(shmFolder)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), file+endingMark) {
			if other, err := entry.Info(); err == nil && os.SameFile(found, other) {
				return NamedAddress(chosenPrefix + entry.Name()), nil
			}
		}
	}
	return a, err
}

// An alias is the name that was asked for, as a link to an endpoint's file.
type alias struct {
	name Address
	lock *os.File // tells other processes that the endpoint lives
}

// link makes name lead to file. It takes over from an endpoint whose process has died.
func link(name Address, file string) (*alias, error) {
	lock, err := openLocked(shmFolder + file)
	if err != nil {
		return nil, err
	}
	path := shmFolder + fileName(name)
	if err = os.Link(shmFolder+file, path); errors.Is(err, os.ErrExist) {
		removeAbandoned(name)
		err = os.Link(shmFolder+file, path)
	}
	if errors.Is(err, os.ErrExist) {
		err = fmt.Errorf("%s exists: %w", path, syscall.EADDRINUSE)
	}
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return &alias{name, lock}, nil
}

// removeAbandoned removes an alias that nobody has locked, and its file. It leaves any other file alone.
func removeAbandoned(name Address) {
	owner, err := resolve(name)
	if err != nil || fileName(owner) == fileName(name) {
		return
	}
	lock, err := openLocked(shmFolder + fileName(owner))
	if err != nil {
		return
	}
	// Only one process gets this far and still finds the file. If one fails, the name stays in use.
	if os.Remove(shmFolder+fileName(owner)) == nil {
		_ = os.Remove(shmFolder + fileName(name))
	}
	_ = lock.Close() // only opened
}

// remove frees the name.
func (a *alias) remove() {
	_ = os.Remove(shmFolder + fileName(a.name)) // somebody may have tidied up
	_ = a.lock.Close()                          // only opened
}
