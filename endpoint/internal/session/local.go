package session

import (
	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/mr"
)

// hold returns the buffer for p, and keeps a region that it lies in from being freed until letGo.
func (s *Session) hold(p []byte) (driver.Buffer, error) {
	return held(driver.Host(p, s.config.Table.Find(p)))
}

// holdSpan is hold for a span.
func holdSpan(span mr.Span) (driver.Buffer, error) {
	local, err := spanBuffer(span)
	if err != nil {
		return local, err
	}
	return held(local)
}

func spanBuffer(span mr.Span) (driver.Buffer, error) {
	if err := span.Check(); err != nil {
		return driver.Buffer{}, err
	}
	return driver.Whole(span.Region).Slice(span.Offset, span.Length), nil
}

func held(local driver.Buffer) (driver.Buffer, error) {
	if local.Region != nil && !local.Region.Hold() {
		return driver.Buffer{}, mr.ErrClosed
	}
	return local, nil
}

func letGo(local driver.Buffer) {
	if local.Region != nil {
		local.Region.Release()
	}
}
