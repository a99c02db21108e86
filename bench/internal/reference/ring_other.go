//go:build !linux

package reference

import (
	"context"
	"fmt"

	"github.com/weft/weft/bench/internal/job"
)

var errNoRing = fmt.Errorf("%w: it needs Linux", ErrAbsent)

// RunRing needs Linux.
func RunRing(context.Context, job.Spec) (job.Result, error) { return job.Result{}, errNoRing }

// EchoRing needs Linux.
func EchoRing(context.Context, int, func()) error { return errNoRing }
