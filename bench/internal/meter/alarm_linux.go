package meter

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// An alarm sleeps for less than a millisecond, which Go's timers round up to in an idle process.
// It is a timerfd in Go's poller, and so holds no thread.
type alarm struct {
	fd    int
	file  *os.File
	ticks [8]byte
}

func newAlarm() (*alarm, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("timerfd_create", err)
	}
	return &alarm{fd: fd, file: os.NewFile(uintptr(fd), "timerfd")}, nil
}

// sleep takes a positive time.
func (a *alarm) sleep(d time.Duration) error {
	if err := unix.TimerfdSettime(a.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil); err != nil {
		return os.NewSyscallError("timerfd_settime", err)
	}
	_, err := a.file.Read(a.ticks[:])
	return err
}

func (a *alarm) close() { _ = a.file.Close() }
