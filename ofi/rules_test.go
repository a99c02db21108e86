package ofi

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/cgo/fi"
)

// The limits are like efa-direct's.
func TestAnEndpointsOwnSizeLimitsApply(t *testing.T) {
	e := &Endpoint{info: &Info{Caps: CapMsg | CapRMA, MaxMessage: 1 << 30, InjectSize: 32}}
	e.rules = rulesFor(e.info, false)
	narrowRules(&e.rules, func(option int) (int, error) {
		if limit, ok := map[int]int{fi.OptMaxMsg: 8192, fi.OptInjectMsg: 64, fi.OptInjectRMA: 0}[option]; ok {
			return limit, nil
		}
		return 0, syscall.ENOPROTOOPT
	})
	for _, c := range []struct {
		kind  OpKind
		flags OpFlags
		limit int
	}{{OpSend, 0, 8192}, {OpSend, Inject, 32}, {OpWrite, 0, 1 << 30}, {OpWrite, Inject, 0}} {
		require.NoError(t, e.checkSize(&e.rules[c.kind], c.limit, c.flags), "%+v", c)
		require.ErrorIs(t, e.checkSize(&e.rules[c.kind], c.limit+1, c.flags), syscall.EMSGSIZE, "%+v", c)
	}
}
