package memtest

import (
	"testing"

	"github.com/weft/weft/memmon"
)

// NeedUserfaultfd skips the test where the host or the build cannot watch memory.
// That is a supported way to run, and the tests on Soft-RoCE insist on the other.
func NeedUserfaultfd(t testing.TB) {
	m, err := memmon.Open()
	if err == nil {
		_, err = m.Mode()
		m.Close()
	}
	if err != nil {
		t.Skip(err)
	}
}
