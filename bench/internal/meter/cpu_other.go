//go:build !unix

package meter

import "time"

// cpuTime is not measured here, and so is reported as zero.
func cpuTime() time.Duration { return 0 }
