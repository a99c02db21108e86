package lazy

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlySuccessIsKept(t *testing.T) {
	outcomes := []error{syscall.EMFILE, nil, syscall.EINVAL}
	load := Do(func() (err error) {
		err, outcomes = outcomes[0], outcomes[1:]
		return err
	})
	require.ErrorIs(t, load(), syscall.EMFILE)
	require.NoError(t, load())
	require.NoError(t, load())
	require.Len(t, outcomes, 1)
}
