package session

import (
	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/internal/registry"
	"github.com/weft/weft/mr"
)

// hold returns the region that p lies in, if any, and keeps it from being freed until letGo.
func (s *Session) hold(p []byte) (*registry.Region, error) {
	switch region := s.config.Table.Find(p); {
	case region == nil || region.Hold():
		return region, nil
	case region.Registered():
		return nil, nil // p is still the caller's
	}
	return nil, mr.ErrClosed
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
	return driver.Whole(registry.Of(span.Region)).Slice(span.Offset, span.Length), nil
}

func letGo(region *registry.Region) {
	if region != nil {
		region.Release()
	}
}
