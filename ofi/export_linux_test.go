package ofi

import (
	"errors"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/cgo/fi"
	"github.com/weft/weft/internal/lifetime"
	"github.com/weft/weft/memmon"
)

// importForeign offers libfabric a second monitor, which it takes only if it has none.
func importForeign(t *testing.T) (withdraw func(), err error) {
	cache, err := fi.OpenCache()
	require.NoError(t, err)
	defer func() { require.NoError(t, cache.Close()) }()
	foreign, err := fi.NewMonitor(false)
	require.NoError(t, err)
	if err := foreign.Import(cache); err != nil {
		foreign.Free()
		return nil, err
	}
	return func() { require.NoError(t, foreign.Withdraw()); foreign.Free() }, nil
}

func requireExported(t *testing.T, want bool) {
	t.Helper()
	withdraw, err := importForeign(t)
	if want {
		require.ErrorIs(t, err, syscall.EBUSY, "libfabric holds no monitor")
		require.Equal(t, 1, memmon.References())
		return
	}
	require.NoError(t, err, "libfabric still holds a monitor")
	withdraw()
	require.Zero(t, memmon.References())
	require.Zero(t, lifetime.Live()["ofi.Monitor"])
}

func TestMonitorIsExportedFromFirstDomainToLast(t *testing.T) {
	fabric := kept(OpenFabric(find(t, Query{Provider: "shm"})))(t)
	for range 3 {
		requireExported(t, false)
		first, second := kept(fabric.OpenDomain(DomainConfig{}))(t), kept(fabric.OpenDomain(DomainConfig{}))(t)
		child := kept(second.OpenCQ(CQConfig{}))(t)
		require.NoError(t, first.Close())
		require.NoError(t, second.Close())
		requireExported(t, true)
		require.NoError(t, child.Close())
	}
	requireExported(t, false)
}

func TestExportReleasesEverythingWhicheverStepFails(t *testing.T) {
	fabric := kept(OpenFabric(find(t, Query{Provider: "shm"})))(t)
	injected := errors.New("injected")
	working := monitor.steps
	t.Cleanup(func() { monitor.steps = working })
	requireRecovery := func(t *testing.T) {
		requireExported(t, false)
		domain := kept(fabric.OpenDomain(DomainConfig{}))(t)
		requireExported(t, true)
		require.NoError(t, domain.Close())
		requireExported(t, false)
	}

	for step, sabotage := range map[string]func(*exportSteps){
		"framework": func(s *exportSteps) { s.openFramework = func() (*memmon.Monitor, error) { return nil, injected } },
		"cache":     func(s *exportSteps) { s.openCache = func() (fi.Object, error) { return fi.Object{}, injected } },
		"monitor":   func(s *exportSteps) { s.newMonitor = func(bool) (fi.Monitor, error) { return fi.Monitor{}, injected } },
		"import":    func(s *exportSteps) { s.importMonitor = func(fi.Monitor, fi.Object) error { return injected } },
		"close cache": func(s *exportSteps) {
			s.closeCache = func(cache fi.Object) error { return errors.Join(cache.Close(), injected) }
		},
	} {
		t.Run(step, func(t *testing.T) {
			sabotage(&monitor.steps)
			held := countHeld(&monitor.steps)
			_, err := fabric.OpenDomain(DomainConfig{})
			monitor.steps = working
			require.ErrorIs(t, err, injected)
			require.Equal(t, holdings{}, *held)
			requireRecovery(t)
		})
	}
	t.Run("domain", func(t *testing.T) {
		_, err := monitor.acquire(false, func() error { return injected })
		require.ErrorIs(t, err, injected)
		requireRecovery(t)
	})
	t.Run("occupied", func(t *testing.T) {
		withdraw, err := importForeign(t)
		require.NoError(t, err)
		_, err = fabric.OpenDomain(DomainConfig{})
		withdraw()
		require.ErrorIs(t, err, syscall.EBUSY)
		requireRecovery(t)
	})
}

func TestAFailedDomainCloseReleasesTheFramework(t *testing.T) {
	if !alone(t) { // it leaves a monitor imported for good
		return
	}
	fabric := kept(OpenFabric(find(t, Query{Provider: "shm"})))(t)
	failToClose := func(caching bool) {
		_, err := monitor.acquire(caching, func() error { return nil })
		require.NoError(t, err)
		require.ErrorIs(t, monitor.release(func() error { return syscall.EBUSY }), syscall.EBUSY)
		require.Zero(t, memmon.References())
	}
	failToClose(false)
	requireExported(t, false)

	failToClose(true)
	_, err := importForeign(t)
	require.ErrorIs(t, err, syscall.EBUSY, "the domain's cache still has its monitor")
	_, err = fabric.OpenDomain(DomainConfig{})
	require.ErrorIs(t, err, ErrCacheConflict)
	later := kept(fabric.OpenDomain(DomainConfig{ProviderCache: true}))(t)
	requireExported(t, true)
	require.NoError(t, later.Close())
	require.Zero(t, memmon.References())
}

// holdings go negative if something that was never opened is closed.
type holdings struct{ caches, monitors int }

func countHeld(s *exportSteps) *holdings {
	held, inner := new(holdings), *s
	s.openCache = func() (fi.Object, error) {
		cache, err := inner.openCache()
		if err == nil {
			held.caches++
		}
		return cache, err
	}
	s.closeCache = func(cache fi.Object) error { held.caches--; return inner.closeCache(cache) }
	s.newMonitor = func(caching bool) (fi.Monitor, error) {
		m, err := inner.newMonitor(caching)
		if err == nil {
			held.monitors++
		}
		return m, err
	}
	s.freeMonitor = func(m fi.Monitor) { held.monitors--; inner.freeMonitor(m) }
	return held
}

func TestMixedCacheSettingsAreRefused(t *testing.T) {
	fabric := kept(OpenFabric(find(t, Query{Provider: "shm"})))(t)
	for _, caching := range []bool{false, true} {
		first := kept(fabric.OpenDomain(DomainConfig{ProviderCache: caching}))(t)
		_, err := fabric.OpenDomain(DomainConfig{ProviderCache: !caching})
		require.ErrorIs(t, err, ErrCacheConflict)
		requireExported(t, true)
		require.NoError(t, first.Close())
	}
}
