package session

import (
	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/mr"
)

// hold returns the buffer for p, and keeps a region that it lies in from being freed until letGo.
func (s *Session) hold(p []byte) (driver.Buffer, error) {
	region := s.config.Table.Find(p)
	if region != nil && !region.Hold() {
		if !region.Registered() {
			return driver.Buffer{}, mr.ErrClosed
		}
		region = nil // p is still the caller's
	}
	return driver.Host(p, region), nil
}

// holdSpan is hold for a span.
func holdSpan(span mr.Span) (driver.Buffer, error) {
	local, err := spanBuffer(span)
	if local.Region != nil && !local.Region.Hold() {
		return driver.Buffer{}, mr.ErrClosed
	}
	return local, err
}

func spanBuffer(span mr.Span) (driver.Buffer, error) {
	if err := span.Check(); err != nil {
		return driver.Buffer{}, err
	}
	return driver.Whole(span.Region).Slice(span.Offset, span.Length), nil
}

func letGo(local driver.Buffer) {
	if local.Region != nil {
		local.Region.Release()
	}
}
