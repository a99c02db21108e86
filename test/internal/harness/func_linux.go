package harness

import (
	"bytes"
	"encoding/gob"
	"fmt"
	"io"
	"net/rpc"
	"time"

	"github.com/stretchr/testify/require"
)

// None is the argument or the result of a Func that has none.
type None struct{}

// A Func is a function that a test can run in a peer. If it fails there, so does the test.
type Func[A, R any] struct{ index int }

var funcs []func(*Side, []byte) []byte

// NewFunc must initialise a package-level variable, so that every process has the same list.
// A and R travel by encoding/gob.
func NewFunc[A, R any](f func(*Side, A) R) Func[A, R] {
	funcs = append(funcs, func(s *Side, arg []byte) []byte { return encode(s, f(s, decode[A](s, arg))) })
	return Func[A, R]{len(funcs) - 1}
}

// NewProc is NewFunc without a result.
func NewProc[A any](f func(*Side, A)) Func[A, None] {
	return NewFunc(func(s *Side, arg A) None {
		f(s, arg)
		return None{}
	})
}

// NewStep is NewFunc with neither argument nor result.
func NewStep(f func(*Side)) Func[None, None] { return NewProc(func(s *Side, _ None) { f(s) }) }

// On runs f in the peer.
func (f Func[A, R]) On(p *Peer, arg A) R {
	p.owner.Helper()
	return f.Start(p, arg)()
}

// Start is On in the background. A test that kills the peer need not wait.
func (f Func[A, R]) Start(p *Peer, arg A) (wait func() R) {
	var result []byte
	call := p.client.Go("Peer.Run", Request{Func: f.index, Arg: encode(p.owner, arg)}, &result, nil)
	p.unheard.Store(call, true)
	return func() R {
		p.owner.Helper()
		p.unheard.Delete(call)
		require.NoError(p.owner, p.await(call))
		return decode[R](p.owner, result)
	}
}

// StartLast is Start for a peer that exits the moment f returns, closing nothing.
func (f Func[A, R]) StartLast(p *Peer, arg A) (wait func()) {
	call := p.client.Go("Peer.Run", Request{Func: f.index, Arg: encode(p.owner, arg), Last: true}, new([]byte), nil)
	return func() {
		p.owner.Helper()
		require.ErrorIs(p.owner, p.await(call), io.ErrUnexpectedEOF)
		require.Zero(p.owner, p.Exit())
	}
}

func (p *process) await(call *rpc.Call) error {
	select {
	case <-call.Done:
	case <-time.After(Patience):
		p.dump()
		return fmt.Errorf("peer %d hangs", p.Pid())
	}
	if call.Error != nil {
		return fmt.Errorf("in peer %d: %w", p.Pid(), call.Error)
	}
	return nil
}

// A Request asks a peer to run a Func.
type Request struct {
	Func int
	Arg  []byte
	Last bool
}

func encode[T any](t TB, value T) []byte {
	var b bytes.Buffer
	require.NoError(t, gob.NewEncoder(&b).Encode(value))
	return b.Bytes()
}

func decode[T any](t TB, b []byte) (value T) {
	require.NoError(t, gob.NewDecoder(bytes.NewReader(b)).Decode(&value))
	return value
}
