package harness

import (
	"bytes"
	"math/rand/v2"
	"sync"

	"github.com/stretchr/testify/require"
)

// A Seed names an endless run of bytes. Runs are copied from one table, which is quick even
// under the race detector. Its length is prime, so that a misplaced page shows.
type Seed int

const period, stride = 262139, 7919

var table = sync.OnceValue(func() []byte {
	noise := make([]byte, period)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise) // never fails
	return noise
})

func (seed Seed) each(p []byte, f func(offset int, part, want []byte)) {
	want := table()[int(seed)%period*stride%period:]
	for offset := 0; offset < len(p); want = table() {
		n := min(len(p)-offset, len(want))
		f(offset, p[offset:offset+n], want[:n])
		offset += n
	}
}

// Fill writes the start of the run to p, and returns p.
func (seed Seed) Fill(p []byte) []byte {
	seed.each(p, func(_ int, part, want []byte) { copy(part, want) })
	return p
}

// Bytes returns the start of the run.
func (seed Seed) Bytes(size int) []byte { return seed.Fill(make([]byte, size)) }

// Check fails unless p is the start of the run.
func (seed Seed) Check(t TB, p []byte) {
	t.Helper()
	seed.each(p, func(offset int, part, want []byte) {
		if !bytes.Equal(part, want) {
			t.Helper()
			require.FailNow(t, "wrong bytes", "seed %d: from byte %d of %d", seed, offset+commonPrefix(part, want), len(p))
		}
	})
}

// Equal fails unless got is want, and prints neither.
func Equal(t TB, want, got []byte) {
	t.Helper()
	if !bytes.Equal(want, got) {
		require.FailNow(t, "wrong bytes", "want %d bytes and got %d, which differ from byte %d", len(want), len(got), commonPrefix(want, got))
	}
}

func commonPrefix(a, b []byte) (n int) {
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}
