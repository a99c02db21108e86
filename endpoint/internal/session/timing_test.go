package session

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/endpoint/internal/wire"
)

func TestParkedReceivePaysForNoLongAlarm(t *testing.T) {
	a, _ := connect(t, shapes["large frames"], time.Minute)
	a.awaitTag(t, 1)
	a.eventually(t, func() bool { return a.parked == 1 && a.armed })

	a.mu.Lock()
	defer a.mu.Unlock()
	a.busySince = now() - time.Second // as after a long run of such sends
	require.True(t, a.copyMessage(wire.Untagged, 0, make([]byte, copySize)))
	a.dispatch(largeMessage)
	require.LessOrEqual(t, a.alarmAt-now(), gapAlarm)
}
