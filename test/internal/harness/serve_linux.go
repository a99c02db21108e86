package harness

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/rpc"
	"os"
	"runtime"
	"sync"

	"github.com/stretchr/testify/assert"
)

const peerVariable = "WEFT_HARNESS_PEER"

// A recorder is a TB outside package testing.
type recorder struct {
	cleanup func(func())
	mu      sync.Mutex
	err     error
}

func (r *recorder) Errorf(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.err = errors.Join(r.err, fmt.Errorf(format, args...))
}

func (r *recorder) FailNow()         { runtime.Goexit() }
func (r *recorder) Helper()          {}
func (r *recorder) Cleanup(f func()) { r.cleanup(f) }

// take returns the failures since the last call.
func (r *recorder) take() (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	err, r.err = r.err, nil
	return err
}

// finish runs f on a goroutine that FailNow may end.
func finish(f func()) {
	var done sync.WaitGroup
	done.Go(f)
	done.Wait()
}

// attempt runs f with a side like s, and returns its failures rather than reporting them.
func (s *Side) attempt(f func(*Side)) error {
	r := &recorder{}
	r.cleanup = func(f func()) {
		s.Cleanup(func() {
			finish(f)
			assert.NoError(s, r.take())
		})
	}
	finish(func() { f(&Side{r, s.state}) })
	return r.take()
}

// A part is a Side outside package testing, from its beginning to its leak check.
type part struct {
	side     *Side
	report   recorder
	cancel   context.CancelFunc
	calls    sync.WaitGroup
	cleanups []func()
}

func beginPart(transport string) *part {
	p := &part{}
	p.report.cleanup = func(f func()) {
		p.report.mu.Lock()
		defer p.report.mu.Unlock()
		p.cleanups = append(p.cleanups, f)
	}
	var ctx context.Context
	ctx, p.cancel = context.WithCancel(context.Background())
	p.side = newSide(ctx, &p.report, transport)
	p.side.Ctx = ctx // whoever gives the orders keeps the time
	return p
}

func (p *part) end() error {
	p.cancel()
	p.calls.Wait()
	for i := len(p.cleanups) - 1; i >= 0; i-- {
		finish(p.cleanups[i])
	}
	assert.Empty(&p.report, Leaks(), "left over")
	return p.report.take()
}

// Play runs a test from a command, and returns its failures.
func Play(transport string, test func(*Side)) error {
	p := beginPart(transport)
	finish(func() { test(p.side) })
	return p.end()
}

// service is what a peer offers to its parent. It plays one part after another.
type service struct {
	mu   sync.Mutex
	part *part
}

func (s *service) Begin(transport string, _ *None) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.part = beginPart(transport)
	return nil
}

func (s *service) Run(request Request, result *[]byte) error {
	s.mu.Lock()
	p := s.part
	if p == nil {
		s.mu.Unlock()
		return errors.New("the test has ended")
	}
	p.calls.Add(1)
	s.mu.Unlock()
	defer p.calls.Done()
	return p.side.attempt(func(side *Side) {
		if *result = funcs[request.Func](side, request.Arg); request.Last {
			os.Exit(0)
		}
	})
}

func (s *service) End(None, *None) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.part
	s.part = nil
	return p.end()
}

type pipes struct {
	io.ReadCloser
	io.Writer
}

func (p pipes) Close() error { return errors.Join(p.ReadCloser.Close(), p.Writer.(io.Closer).Close()) }

func servePeer() int {
	noteDescriptors()
	server := rpc.NewServer()
	if err := server.RegisterName("Peer", &service{}); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	server.ServeConn(pipes{os.Stdin, os.Stdout})
	return 0
}
