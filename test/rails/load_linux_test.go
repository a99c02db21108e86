package rails

import (
	"errors"
	"io"
	"sync/atomic"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/mr"
	"github.com/weft/weft/test/internal/harness"
)

var (
	pieceSize = harness.Scale(3<<20, 1<<20) + 4096
	pageSize  = 4096
	pages     = 64
)

// target is the listener's memory.
type target struct{ Bulk, Pages, Counter mr.Remote }

func newTarget(listener *harness.Peer) target {
	return target{
		listener.Alloc(pieceSize, harness.Everything, 0),
		listener.Alloc(pages*pageSize, harness.Everything, 0),
		listener.Alloc(8, harness.Everything, 0),
	}
}

const (
	echoTag = iota + 1
	pagesTag
)

// serve is the listener's part in a load, until the dialer closes.
var serve = harness.NewProc(func(s *harness.Side, at target) {
	s.Together(2, func(s *harness.Side, i int) {
		tag, buf := uint64(echoTag+i), make([]byte, pieceSize)
		for round := harness.Seed(1); ; round++ {
			n, _, err := s.Conn.RecvTagged(s.Ctx, tag, 0, buf)
			if errors.Is(err, io.EOF) {
				return
			}
			require.NoError(s, err)
			if round.Check(s, buf[:n]); tag == pagesTag {
				round.Check(s, s.Region(at.Pages).Bytes())
			}
			require.NoError(s, s.Conn.SendTagged(s.Ctx, tag, buf[:n]))
		}
	})
})

// A job is one checked round of some kind of work. Rounds count from 1.
type job func(s *harness.Side, round harness.Seed)

func expect(s *harness.Side, tag uint64, round harness.Seed, buf []byte) {
	n, _, err := s.Conn.RecvTagged(s.Ctx, tag, 0, buf)
	require.NoError(s, err)
	require.Equal(s, len(buf), n)
	round.Check(s, buf)
}

func putAndGet(s *harness.Side, at mr.Remote) job {
	local := s.Alloc(pieceSize, mr.Local).Bytes()
	return func(s *harness.Side, round harness.Seed) {
		require.NoError(s, s.Conn.Put(s.Ctx, at, round.Fill(local)))
		clear(local)
		require.NoError(s, s.Conn.Get(s.Ctx, local, at))
		round.Check(s, local)
	}
}

// echo would see a message that was lost, doubled or overtaken.
func echo() job {
	buf := make([]byte, pieceSize)
	return func(s *harness.Side, round harness.Seed) {
		message := buf[:[]int{8, 5000, 40_000, 100, pieceSize / 2}[round%5]]
		require.NoError(s, s.Conn.SendTagged(s.Ctx, echoTag, round.Fill(message)))
		clear(message)
		expect(s, echoTag, round, message)
	}
}

// scatter has the listener check a batch's pages when the batch's message arrives.
func scatter(s *harness.Side, at mr.Remote) job {
	local, notice, batch := s.Alloc(at.Len(), mr.Local).Bytes(), make([]byte, 8), s.Conn.NewBatch()
	for i := pages - 1; i >= 0; i-- {
		batch.Put(at.Slice(i*pageSize, pageSize), local[i*pageSize:][:pageSize])
	}
	batch.SendTagged(pagesTag, notice)
	return func(s *harness.Side, round harness.Seed) {
		round.Fill(local)
		round.Fill(notice)
		require.NoError(s, batch.Do(s.Ctx))
		expect(s, pagesTag, round, notice)
	}
}

// count would see an atomic that was applied twice.
func count(at mr.Remote) job {
	var first uint64
	return func(s *harness.Side, round harness.Seed) {
		old, err := s.Conn.FetchAdd(s.Ctx, at, 1)
		require.NoError(s, err)
		if round == 1 {
			first = old
		}
		require.Equal(s, first+uint64(round)-1, old)
	}
}

// underLoad runs every job over and over while script runs, and then closes the connection.
// The script gets a function that returns once each job has done some more rounds.
func underLoad(s *harness.Side, at target, script func(s *harness.Side, progress func())) {
	jobs := []job{putAndGet(s, at.Bulk), echo(), scatter(s, at.Pages), count(at.Counter)}
	rounds := make([]atomic.Int64, len(jobs))
	var stop atomic.Bool
	s.Together(len(jobs)+1, func(s *harness.Side, i int) {
		defer stop.Store(true)
		if i < len(jobs) {
			for round := harness.Seed(1); !stop.Load(); round++ {
				jobs[i](s, round)
				rounds[i].Add(1)
			}
			return
		}
		script(s, func() {
			for i := range rounds {
				goal := rounds[i].Load() + 2
				s.Eventually("every job makes progress", func() bool { return rounds[i].Load() >= goal || stop.Load() })
			}
			require.False(s, stop.Load(), "a job has failed")
		})
	})
	require.NoError(s, s.Conn.Close())
}
