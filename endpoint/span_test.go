package endpoint_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/internal/registry"
	"github.com/weft/weft/mr"
)

func TestCopySpan(t *testing.T) {
	memory := []byte("........")
	region, err := registry.NewTable().Register(memory, mr.Local)
	require.NoError(t, err)
	span, got := region.Span().Slice(2, 4), make([]byte, 4)

	require.NoError(t, endpoint.CopyToSpan(span, []byte("weft")))
	require.NoError(t, endpoint.CopyFromSpan(got, span))
	require.Equal(t, "weft", string(got))

	require.ErrorContains(t, endpoint.CopyToSpan(span, []byte("too long")), "equally long")
	require.ErrorIs(t, endpoint.CopyToSpan(region.Span().Slice(6, 4), got), mr.ErrAccess)
	require.Error(t, endpoint.CopyFromSpan(nil, mr.Span{}))
	require.NoError(t, region.Close())
	require.ErrorIs(t, endpoint.CopyToSpan(span, []byte("late")), mr.ErrClosed)
	require.Equal(t, "..weft..", string(memory))
}
