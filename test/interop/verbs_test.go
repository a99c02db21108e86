package interop

import (
	"bytes"
	"context"
	"net/netip"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/rdmatest"
	"github.com/weft/weft/mr"
	"github.com/weft/weft/verbs"
)

// A verbsEnd is this side of a run against one of rdma-core's example programs.
type verbsEnd struct {
	t            *testing.T
	ctx          context.Context
	addr         netip.Addr
	at           verbs.Location
	sent, landed *verbs.CQ
	pd           *verbs.PD
	qp           *verbs.QP
}

func newVerbsEnd(t *testing.T) *verbsEnd {
	rdmatest.CheckKernelLeaks(t)
	e := &verbsEnd{t: t, ctx: rdmatest.Patience(t), addr: rdmatest.Addr(t)}
	var err error
	e.at, err = verbs.Locate(e.addr)
	require.NoError(t, err)
	device := rdmatest.Own(verbs.Open(e.at.Device.Name))(t)
	e.pd = rdmatest.Own(device.NewPD())(t)
	e.sent, e.landed = rdmatest.Own(device.NewCQ(128))(t), rdmatest.Own(device.NewCQ(128))(t)
	e.qp = e.newQP()
	return e
}

func (e *verbsEnd) newQP() *verbs.QP {
	return rdmatest.Own(e.pd.NewQP(verbs.QPConfig{SendCQ: e.sent, RecvCQ: e.landed, Port: e.at.Port.Number}))(e.t)
}

func (e *verbsEnd) register(size int) *verbs.Region {
	return rdmatest.Own(e.pd.Register(make([]byte, size), mr.RemoteRead|mr.RemoteWrite))(e.t)
}

func all(region *verbs.Region) verbs.Buffer { return region.Buffer(0, len(region.Bytes())) }

func (e *verbsEnd) do(request verbs.SendRequest) {
	request.Flags = verbs.Signal
	_, err := e.qp.PostSend([]verbs.SendRequest{request})
	require.NoError(e.t, err)
	e.await(e.sent)
}

func (e *verbsEnd) expect(into *verbs.Region) {
	_, err := e.qp.PostRecv([]verbs.RecvRequest{{Local: all(into)}})
	require.NoError(e.t, err)
}

// await returns the length of the next completion.
func (e *verbsEnd) await(cq *verbs.CQ) int {
	var done [1]verbs.Completion
	_, err := cq.Wait(e.ctx, done[:])
	require.NoError(e.t, err)
	require.NoError(e.t, done[0].Err())
	return int(done[0].Len)
}

// start runs the other side. The result waits for it to succeed, and returns what it printed.
func (e *verbsEnd) start(name string, args ...string) (finish func() string) {
	var output bytes.Buffer
	program := exec.CommandContext(e.ctx, name, args...)
	program.Stdout, program.Stderr = &output, &output
	require.NoError(e.t, program.Start(), "ci/setup test installs %s", name)
	e.t.Cleanup(func() {
		if program.ProcessState == nil {
			_, _ = program.Process.Kill(), program.Wait()
			e.t.Logf("%s printed:\n%s", name, &output)
		}
	})
	return func() string {
		err := program.Wait()
		require.NoError(e.t, err, "%s printed:\n%s", name, &output)
		return output.String()
	}
}

// retry repeats try until the other side is listening.
func (e *verbsEnd) retry(try func() error) {
	for err := try(); err != nil; err = try() {
		require.NoError(e.t, e.ctx.Err(), "last error: %v", err)
		time.Sleep(100 * time.Millisecond)
	}
}
