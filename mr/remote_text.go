package mr

import (
	"encoding/base64"
	"fmt"
	"log/slog"
)

// MarshalText returns MarshalBinary's bytes in unpadded URL-safe base64, so that a handle
// can travel in JSON, a header or a URL. It never fails.
func (r Remote) MarshalText() ([]byte, error) {
	data, err := r.MarshalBinary()
	return base64.RawURLEncoding.AppendEncode(nil, data), err
}

// UnmarshalText reads what MarshalText wrote. After an error r grants nothing.
func (r *Remote) UnmarshalText(text []byte) error {
	data, err := base64.RawURLEncoding.AppendDecode(nil, text)
	if err != nil {
		*r = Remote{}
		return fmt.Errorf("mr: handle is damaged: %w", err)
	}
	return r.UnmarshalBinary(data)
}

// LogValue is String. Without it, package slog would write the handle itself to the log.
func (r Remote) LogValue() slog.Value { return slog.StringValue(r.String()) }
