package ofi

import (
	"bytes"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/memmon"
	"github.com/weft/weft/mr"
)

func TestRDMAConnected(t *testing.T) {
	for name, test := range map[string]func(*testing.T, Query){
		"connection": testConnection, "refusals": testRefusals, "messages": testMessages, "vectors": testVectors,
		"read and write": testReadAndWrite, "silent": testSilent, "atomics": testAtomics,
		"wait": testWaitPingPong, "close": testCloseInAnyOrder, "early send": testEarlySend,
	} {
		t.Run(name, func(t *testing.T) { test(t, verbsQuery(t, "verbs", MSG, CapMsg|CapRMA|CapAtomic)) })
	}
}

func TestRDMARandomCalls(t *testing.T) {
	eachSeed(t, verbsQuery(t, "verbs", MSG, CapMsg|CapRMA|CapAtomic), randomCalls)
}

func TestRDMALayered(t *testing.T) { testTagged(t, verbsQuery(t, "verbs;ofi_rxm", RDM, CapTagged)) }

func mapPages(t *testing.T, at unsafe.Pointer, size, protection int) []byte {
	flags := unix.MAP_PRIVATE | unix.MAP_ANONYMOUS
	if at != nil {
		flags |= unix.MAP_FIXED
	}
	p, err := unix.MmapPtr(-1, 0, at, uintptr(size), protection, flags)
	require.NoError(t, err)
	if at == nil {
		t.Cleanup(func() { require.NoError(t, unix.MunmapPtr(p, uintptr(size))) })
	}
	return unsafe.Slice((*byte)(p), size)
}

func TestRDMAKeysGrantOnlyWhatWasAsked(t *testing.T) {
	refused := func(t *testing.T, a *node, at Remote, target []byte) {
		a.post(Op{Kind: OpWrite, Buffer: a.buffer(pattern(1, len(target))), Remote: at})
		require.ErrorIs(t, a.next().Err, mr.ErrAccess)
		require.Equal(t, make([]byte, len(target)), target)
		calls := a.domain.export.native.Calls()
		require.Positive(t, calls.Starts, "libfabric asked the exported monitor")
		require.Zero(t, calls.Subscribes, "and runs without its cache")
	}
	t.Run("read-only", func(t *testing.T) {
		a, b := newPair(t, verbsQuery(t, "verbs", MSG, CapRMA))
		target := mapPages(t, nil, 4096, unix.PROT_READ)
		refused(t, a, b.expose(target, mr.RemoteRead).Remote(0), target)
	})
	t.Run("closed", func(t *testing.T) {
		a, b := newPair(t, verbsQuery(t, "verbs", MSG, CapRMA))
		target := make([]byte, 4096)
		region := b.expose(target, mr.RemoteWrite)
		require.NoError(t, region.Close())
		refused(t, a, region.Remote(0), target)
	})
}

func TestRDMAFailuresNameTheCardsReason(t *testing.T) {
	a, b := newPair(t, verbsQuery(t, "verbs", MSG, CapRMA))
	source := b.expose(make([]byte, 4096), mr.RemoteWrite)
	a.post(Op{Kind: OpWrite, Buffer: RegisteredAt(4096, 4096, a.expose(make([]byte, 8), mr.Local).Keys().Local), Remote: source.Remote(0)})
	require.ErrorContains(t, a.next().Err, "local protection error")
}

func TestRDMAProviderCacheFollowsTheMonitor(t *testing.T) {
	const size, writable = 64 << 10, unix.PROT_READ | unix.PROT_WRITE
	info, caching := find(t, verbsQuery(t, "verbs", MSG, CapRMA)), DomainConfig{ProviderCache: true}
	a, b := join(t, newHostWith(t, info, caching), newHostWith(t, info, caching))
	export := a.domain.export
	got := make([]byte, size)
	sink := a.expose(got, mr.Local)
	fetch := func(source []byte) (key uint64) {
		region := b.expose(source, mr.RemoteRead)
		a.post(Op{Kind: OpRead, Buffer: sink.Buffer(0, size), Remote: region.Remote(0)})
		a.expect(OpRead, 0)
		require.NoError(t, region.Close())
		return region.Keys().Remote
	}

	source := mapPages(t, nil, size, writable)
	mode, _ := export.framework.Mode()
	for round := range uint64(20) {
		copy(source, pattern(round, size))
		fetch(source)
		require.True(t, bytes.Equal(source, got), "stale pages in round %d", round)
		if mode == memmon.Userfaultfd { // nothing is cached while the monitor's thread is behind
			require.Eventually(t, export.framework.Settle, 10*time.Second, time.Millisecond)
		}
		key := fetch(source)
		require.Equal(t, mode == memmon.Userfaultfd, fetch(source) == key, "cached exactly if watched")
		if round%2 == 0 {
			mapPages(t, unsafe.Pointer(&source[0]), size, writable)
		} else {
			require.NoError(t, unix.Madvise(source, unix.MADV_DONTNEED))
		}
	}
	calls := export.native.Calls()
	require.EqualValues(t, 1, calls.Starts)
	require.Greater(t, calls.Subscribes, uint64(20))
	if mode != memmon.Userfaultfd {
		return
	}
	require.GreaterOrEqual(t, calls.Validations, uint64(20))

	// The same steps do deliver old bytes when libfabric is not told.
	copy(source, pattern(100, size))
	fetch(source)
	mapPages(t, unsafe.Pointer(&source[0]), size, writable)
	export.framework.Settle()
	export.framework.Drain(func(memmon.Range) {})
	fetch(source)
	require.True(t, bytes.Equal(pattern(100, size), got))
}
