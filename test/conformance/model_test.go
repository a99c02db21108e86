//go:build linux

package conformance

import (
	"encoding/binary"
	"flag"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/mr"
	"github.com/weft/weft/test/internal/harness"
)

var modelSeed = flag.Uint64("seed", 1, "of the random operations that are compared with a model")

func TestModel(t *testing.T) {
	harness.On(t, harness.AndTLS(harness.HostTransports()), operationsFollowTheModel)
}
func TestRDMAModel(t *testing.T) { harness.OnCards(t, operationsFollowTheModel) }

const modellers, modelSize = 3, 2*mib + 4096

// echoTags answers each message with the same bytes and tag, until the connection is closed.
var echoTags = harness.NewStep(func(s *Side) {
	s.Together(modellers, func(s *Side, tag int) {
		buf := make([]byte, modelSize)
		for {
			n, _, err := s.Conn.RecvTagged(s.Ctx, uint64(tag), 0, buf)
			if err == io.EOF {
				return
			}
			require.NoError(s, err)
			require.NoError(s, s.Conn.SendTagged(s.Ctx, uint64(tag), buf[:n]))
		}
	})
})

// A modeller does random operations on a region of its own, and the same on a plain array.
type modeller struct {
	*Side
	random *rand.Rand
	tag    uint64
	whole  mr.Remote
	model  []byte
	locals [][]byte // one of each kind of memory
}

func operationsFollowTheModel(t *Test) {
	conn, peer := t.Pair(Config{})
	echoed := echoTags.Start(peer, None{})
	var all []*modeller
	for tag := range uint64(modellers) {
		all = append(all, &modeller{
			random: rand.New(rand.NewPCG(*modelSeed, tag)), tag: tag,
			whole: peer.Alloc(modelSize, harness.Everything, Seed(tag)), model: Seed(tag).Bytes(modelSize),
			locals: [][]byte{make([]byte, modelSize), t.Alloc(modelSize, mr.Local).Bytes(), t.Register(make([]byte, modelSize), mr.Local).Bytes()},
		})
	}
	t.Together(modellers, func(s *Side, i int) {
		m := all[i]
		m.Side = s
		steps := []func(){m.put, m.put, m.get, m.get, m.atomic, m.message, m.batch}
		for range harness.Scale(200, 30) {
			steps[m.random.IntN(len(steps))]()
		}
	})
	for _, m := range all {
		peer.Holds(m.whole, m.model)
	}
	require.NoError(t, conn.Close())
	echoed()
}

func (m *modeller) anyLocal() []byte { return m.locals[m.random.IntN(len(m.locals))] }

func (m *modeller) fill(p []byte) []byte { return Seed(m.random.Uint32() >> 1).Fill(p) }

// pick returns some local memory, and as much of the region and of the model.
func (m *modeller) pick() (local []byte, remote mr.Remote, model []byte) {
	size := anySize(m.random, modelSize)
	here, there := m.random.IntN(modelSize-size+1), m.random.IntN(modelSize-size+1)
	return m.anyLocal()[here:][:size], m.whole.Slice(there, size), m.model[there:][:size]
}

func (m *modeller) put() {
	local, remote, model := m.pick()
	copy(model, m.fill(local))
	require.NoError(m, m.Conn.Put(m.Ctx, remote, local))
}

func (m *modeller) get() {
	local, remote, model := m.pick()
	require.NoError(m, m.Conn.Get(m.Ctx, local, remote))
	harness.Equal(m, model, local)
}

func (m *modeller) atomic() {
	at, operand := m.random.IntN(modelSize/8)*8, m.random.Uint64()
	word, value := m.whole.Slice(at, 8), binary.NativeEndian.Uint64(m.model[at:])
	old, err := m.Conn.FetchAdd(m.Ctx, word, operand)
	require.NoError(m, err)
	require.Equal(m, value, old)
	value += operand

	want := value + m.random.Uint64N(2)
	old, err = m.Conn.CompareSwap(m.Ctx, word, want, operand)
	require.NoError(m, err)
	require.Equal(m, value, old)
	if want == value {
		value = operand
	}
	binary.NativeEndian.PutUint64(m.model[at:], value)
}

func (m *modeller) message() {
	local, _, model := m.pick()
	require.NoError(m, m.Conn.SendTagged(m.Ctx, m.tag, model))
	m.expectEcho(local, model)
}

func (m *modeller) expectEcho(local, want []byte) {
	n, _, err := m.Conn.RecvTagged(m.Ctx, m.tag, 0, local)
	require.NoError(m, err)
	harness.Equal(m, want, local[:n])
}

// batch has pieces that touch their neighbours at neither end, one or both, and never overlap.
func (m *modeller) batch() {
	b, memory := m.Conn.NewBatch(), m.anyLocal()
	var gets [][2][]byte
	gap := func() int { return m.random.IntN(3) / 2 * m.random.IntN(5000) }
	limit, put := anySize(m.random, modelSize), true
	for here, there := gap(), gap(); b.Len() < 100 && max(here, there) < modelSize; here, there = here+gap(), there+gap() {
		size := anySize(m.random, min(limit, modelSize-max(here, there)))
		local, remote, model := memory[here:][:size], m.whole.Slice(there, size), m.model[there:][:size]
		if put = put != (m.random.IntN(4) == 0); put {
			copy(model, m.fill(local))
			b.Put(remote, local)
		} else {
			gets = append(gets, [2][]byte{model, local})
			b.Get(local, remote)
		}
		here, there = here+size, there+size
	}
	notice := m.fill(make([]byte, anySize(m.random, 100*kib)))
	b.SendTagged(m.tag, notice)
	require.NoError(m, b.Do(m.Ctx))
	for _, get := range gets {
		harness.Equal(m, get[0], get[1])
	}
	m.expectEcho(memory, notice)
}
