//go:build linux

package conformance

import (
	"context"
	"math/bits"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/test/internal/harness"
)

func TestMain(m *testing.M) {
	harness.HostTestsRunOnTLS = !harness.Instrumented // which would take half a minute more
	harness.Main(m.Run)
}

type (
	Test    = harness.Test
	Side    = harness.Side
	Seed    = harness.Seed
	Message = harness.Message
	Config  = harness.Config
	None    = harness.None
)

const (
	kib = 1 << 10
	mib = 1 << 20
)

// thresholds are the sizes at which some transport changes its method.
var thresholds = []int{180, 4 * kib, 64 * kib, 160 * kib, 256 * kib, mib, 2*mib - 48}

// sizes has those on either side of each threshold, and the extremes. The last is the largest.
func sizes() []int {
	all := []int{0, 1, 7, 8, 9, 4096}
	for _, threshold := range thresholds {
		all = append(all, threshold-1, threshold, threshold+1)
	}
	return append(all, 2*mib, harness.Scale(33*mib+5, 9*mib+5))
}

// oneOfEach has one size for each way in which bytes travel.
var oneOfEach = []int{8, 5 * kib, 60 * kib, 300 * kib, 2*mib + 1}

// anySize is at most limit: mostly small, and often next to a threshold.
func anySize(random *rand.Rand, limit int) int {
	if random.IntN(8) == 0 {
		return min(thresholds[random.IntN(len(thresholds))]+random.IntN(5)-2, limit)
	}
	return min(random.IntN(1<<random.IntN(bits.Len(uint(limit))+1)), limit)
}

func messagesOf(sizes ...int) (all []Message) {
	for i, size := range sizes {
		all = append(all, Message{Size: size, Seed: Seed(i)})
	}
	return all
}

// moment is long enough for a call to have started waiting, as a rule.
const moment = 50 * time.Millisecond

// expectSilence fails if an untagged message comes.
func expectSilence(s *Side) {
	s.Helper()
	_, err := s.Conn.Recv(s.Timeout(moment), nil)
	require.ErrorIs(s, err, context.DeadlineExceeded)
}

var expectingSilence = harness.NewStep(expectSilence)
