// Package inside shows package rpc the parts of package endpoint that programs do not see.
package inside

import (
	"github.com/weft/weft/endpoint/internal/callstats"
	"github.com/weft/weft/endpoint/internal/progress"
)

// Package endpoint sets these. Their arguments are of its types, which cannot be named here without a cycle of imports.
var (
	// Conn returns the core of an *endpoint.Conn, and the counts of its endpoint.
	Conn func(conn any) (*progress.Conn, *callstats.Tables)
	// Calls returns the counts of an *endpoint.Endpoint.
	Calls func(endpoint any) *callstats.Tables
)
