package meter

import (
	"math"
	"math/bits"
	"sync/atomic"
	"time"
)

// precision is the bits of a time that its bucket keeps, which leaves an error under 1%.
const precision = 7

// A Histogram counts times in fixed space. Any goroutine may add to it.
type Histogram struct {
	buckets [(64 - precision) << precision]atomic.Uint64
}

// Add counts d, or zero if d is negative.
func (h *Histogram) Add(d time.Duration) {
	ns := uint64(max(d, 0))
	shift := max(bits.Len64(ns)-precision-1, 0)
	h.buckets[shift<<precision+int(ns>>shift)].Add(1)
}

// middle returns the time in the middle of a bucket, in microseconds.
func middle(bucket int) float64 {
	shift := max(bucket>>precision-1, 0)
	return (math.Ldexp(float64(bucket-shift<<precision)+0.5, shift) - 0.5) / 1e3
}

func (h *Histogram) totals() (count, usec float64) {
	for i := range h.buckets {
		n := float64(h.buckets[i].Load())
		count, usec = count+n, usec+n*middle(i)
	}
	return count, usec
}

// Mean returns the mean in microseconds.
func (h *Histogram) Mean() float64 {
	count, usec := h.totals()
	return usec / max(count, 1)
}

// Percentiles are times in microseconds.
type Percentiles struct{ P50, P99, P999 float64 }

// Percentiles returns the times that 50%, 99% and 99.9% of the samples do not exceed.
func (h *Histogram) Percentiles() Percentiles {
	return Percentiles{h.quantile(0.5), h.quantile(0.99), h.quantile(0.999)}
}

func (h *Histogram) quantile(q float64) float64 {
	count, _ := h.totals()
	left := math.Ceil(count * q)
	for i := range h.buckets {
		if left -= float64(h.buckets[i].Load()); left <= 0 {
			return middle(i)
		}
	}
	return 0
}
