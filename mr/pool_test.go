package mr_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/registry"
	"github.com/weft/weft/mr"
)

// openPool returns a pool that must have closed all its regions when the test ends.
func openPool(t testing.TB, config mr.PoolConfig) *mr.Pool {
	table := registry.NewTable()
	p, err := mr.NewPool(func(size int) (*mr.Region, error) {
		_, before := table.Size()
		assert.LessOrEqual(t, before+int64(size), int64(config.Budget))
		region, err := table.Alloc(size, mr.Local)
		return region.Public(), err
	}, config)
	require.NoError(t, err)
	t.Cleanup(func() {
		require.NoError(t, p.Close())
		regions, _ := table.Size()
		require.Zero(t, regions)
	})
	return p
}

func mustGet(t testing.TB, p *mr.Pool, size int) mr.Buffer {
	b, err := tryGet(p, size)
	require.NoError(t, err)
	return b
}

func tryGet(p *mr.Pool, size int) (mr.Buffer, error) {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	return p.Get(ended, size)
}

// getLater starts a Get that has to wait, and gives its buffer straight back.
func getLater(ctx context.Context, t *testing.T, p *mr.Pool, size int) <-chan error {
	waiting, done := p.Stats().Waiting, make(chan error, 1)
	go func() {
		b, err := p.Get(ctx, size)
		if err == nil {
			err = p.Put(b)
		}
		done <- err
	}()
	require.Eventually(t, func() bool { return p.Stats().Waiting > waiting }, time.Minute, time.Millisecond)
	return done
}

func TestPoolBudgetServesEverySizeInTurn(t *testing.T) {
	const budget = 3 << 20
	for _, regionSize := range []int{0, 1 << 20} {
		p := openPool(t, mr.PoolConfig{Budget: budget, RegionSize: regionSize})
		for _, size := range []int{4096, budget, 256, 12 << 10, 1 << 20, 96 << 10, budget} {
			var all []mr.Buffer
			for range budget / size {
				all = append(all, mustGet(t, p, size))
			}
			_, err := tryGet(p, 1)
			require.ErrorIs(t, err, context.Canceled)
			for _, b := range all {
				require.NoError(t, p.Put(b))
			}
		}
	}
}

func TestPoolBuffersNeverOverlap(t *testing.T) {
	for seed := range uint64(8) {
		rng := rand.New(rand.NewPCG(seed, 0))
		budget := 1 + rng.IntN(1<<(6+2*seed))
		p := openPool(t, mr.PoolConfig{Budget: budget, RegionSize: rng.IntN(budget)})
		var out []mr.Buffer
		for range 3000 {
			if len(out) > 0 && rng.IntN(5) < 2 {
				i := rng.IntN(len(out))
				require.NoError(t, p.Put(out[i]))
				out = slices.Delete(out, i, i+1)
				continue
			}
			size := 1 + rng.IntN(budget)>>rng.IntN(10)
			b, err := tryGet(p, size)
			if err != nil {
				require.ErrorIs(t, err, context.Canceled)
				require.NotEmpty(t, out, "an idle pool refused %d of %d bytes", size, budget)
				continue
			}
			require.Equal(t, size, len(b.Bytes()))
			require.Zero(t, b.Offset%256)
			require.False(t, slices.ContainsFunc(out, func(other mr.Buffer) bool {
				return other.Region == b.Region && other.Offset < b.Offset+b.Length && b.Offset < other.Offset+other.Length
			}))
			out = append(out, b)
		}
		for _, b := range out {
			require.NoError(t, p.Put(b))
		}
		require.Zero(t, p.Stats().InUse)
		require.NoError(t, p.Put(mustGet(t, p, budget)))
	}
}

func TestPoolRefusesBadInput(t *testing.T) {
	p, other := openPool(t, mr.PoolConfig{Budget: 4096}), openPool(t, mr.PoolConfig{Budget: 4096})
	for size, want := range map[int]error{0: syscall.EINVAL, -1: syscall.EINVAL, 4097: mr.ErrOverBudget} {
		_, err := p.Get(t.Context(), size)
		require.ErrorIs(t, err, want)
	}
	first := mustGet(t, p, 4096)
	defer func(own mr.Buffer) { require.NoError(t, other.Put(own)) }(mustGet(t, other, 4096))
	require.ErrorIs(t, other.Put(first), mr.ErrDoubleFree)
	require.ErrorIs(t, p.Put(mr.Buffer{}), mr.ErrDoubleFree)
	require.NoError(t, p.Put(first))
	require.ErrorIs(t, p.Put(first), mr.ErrDoubleFree)

	second := mustGet(t, p, 4096)
	require.Same(t, &first.Bytes()[0], &second.Bytes()[0])
	require.ErrorIs(t, p.Put(first), mr.ErrDoubleFree)
	require.NoError(t, p.Put(second))

	_, err := mr.NewPool(nil, mr.PoolConfig{Budget: 1})
	require.ErrorIs(t, err, syscall.EINVAL)
	_, err = mr.NewPool(func(int) (*mr.Region, error) { return nil, syscall.EIO }, mr.PoolConfig{})
	require.ErrorIs(t, err, syscall.EINVAL)
}

func TestPoolSurvivesAFailedAllocation(t *testing.T) {
	table, failure := registry.NewTable(), error(syscall.ENOMEM)
	p, err := mr.NewPool(func(size int) (*mr.Region, error) {
		if failure != nil {
			return nil, failure
		}
		region, err := table.Alloc(size, mr.Local)
		return region.Public(), err
	}, mr.PoolConfig{Budget: 4096})
	require.NoError(t, err)
	_, err = p.Get(t.Context(), 1)
	require.ErrorIs(t, err, syscall.ENOMEM)
	require.Zero(t, p.Stats())
	failure = nil
	require.NoError(t, p.Put(mustGet(t, p, 4096)))
	require.NoError(t, p.Close())
}

func TestPoolServesWaitersInOrder(t *testing.T) {
	p := openPool(t, mr.PoolConfig{Budget: 8192})
	held := mustGet(t, p, 4096)
	ctx, cancel := context.WithCancel(t.Context())
	cancelled := getLater(ctx, t, p, 8192)
	small := getLater(t.Context(), t, p, 256) // it would fit, but must not overtake
	large := getLater(t.Context(), t, p, 8192)
	cancel()
	require.ErrorIs(t, <-cancelled, context.Canceled)
	require.NoError(t, <-small)
	require.NoError(t, p.Put(held))
	require.NoError(t, <-large)
}

func TestPoolCloseWakesWaitersAndSparesLoans(t *testing.T) {
	p := openPool(t, mr.PoolConfig{Budget: 4096})
	held := mustGet(t, p, 4096)
	first, second := getLater(t.Context(), t, p, 1), getLater(t.Context(), t, p, 1)
	require.NoError(t, p.Close())
	require.ErrorIs(t, <-first, net.ErrClosed)
	require.ErrorIs(t, <-second, net.ErrClosed)
	held.Bytes()[4095] = 1
	require.NoError(t, p.Put(held))
	require.Nil(t, held.Bytes())
	_, err := p.Get(t.Context(), 1)
	require.ErrorIs(t, err, net.ErrClosed)
}

// Half of the goroutines only allocate, some of them the whole budget. The other half
// only free, each time from a goroutine that lives for that one call.
func TestPoolStarvesNobodyWhenOthersFree(t *testing.T) {
	const budget, pairs, rounds = 1 << 20, 32, 200
	p := openPool(t, mr.PoolConfig{Budget: budget, RegionSize: budget / 2})
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var group sync.WaitGroup
	for pair := range pairs {
		handed := make(chan mr.Buffer, 4)
		group.Go(func() {
			defer close(handed)
			for range rounds {
				b, err := p.Get(ctx, budget>>(pair%12))
				if !assert.NoError(t, err) {
					return
				}
				b.Bytes()[0], b.Bytes()[b.Length-1] = byte(pair), byte(pair)
				handed <- b
			}
		})
		group.Go(func() {
			for b := range handed {
				group.Go(func() {
					assert.Equal(t, []byte{byte(pair), byte(pair)}, []byte{b.Bytes()[0], b.Bytes()[b.Length-1]})
					assert.NoError(t, p.Put(b))
				})
			}
		})
	}
	group.Wait()
	require.Zero(t, p.Stats().InUse)
}

func TestPoolDoesNotAllocate(t *testing.T) {
	p := openPool(t, mr.PoolConfig{Budget: 1 << 20})
	require.Zero(t, testing.AllocsPerRun(100, func() {
		for _, size := range [...]int{100, 4096, 1 << 20} {
			b, _ := p.Get(t.Context(), size)
			_ = p.Put(b)
		}
	}))
}

// BenchmarkPool times a Get and its Put.
func BenchmarkPool(b *testing.B) {
	for _, size := range []int{4 << 10, 1 << 20} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			p, ctx := openPool(b, mr.PoolConfig{Budget: 64 << 20}), b.Context()
			b.ReportAllocs()
			for b.Loop() {
				buffer, err := p.Get(ctx, size)
				if err != nil || p.Put(buffer) != nil {
					b.Fatal("Get or Put failed")
				}
			}
		})
	}
}
