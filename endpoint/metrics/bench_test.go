package metrics

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
)

// BenchmarkRoundTrip sends 64 bytes there and back, alone and while both endpoints are scraped
// ten times a second, which is 150 times Prometheus's usual rate.
func BenchmarkRoundTrip(b *testing.B) {
	for _, name := range []string{"alone", "scraped"} {
		b.Run(name, func(b *testing.B) {
			p := newPair(b, "127.0.0.1")
			conn, echo := p.connect(b)
			ctx, stop := context.WithCancel(b.Context())
			var background sync.WaitGroup
			defer background.Wait()
			defer stop()
			background.Go(func() {
				for message := make([]byte, 64); ; {
					if _, err := echo.Recv(ctx, message); err != nil || echo.Send(ctx, message) != nil {
						return
					}
				}
			})
			if name == "scraped" {
				a, z := NewCollector(p.client, "a"), NewCollector(p.server, "z")
				background.Go(func() {
					for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
						gather(b, a, z)
					}
				})
			}
			for message := make([]byte, 64); b.Loop(); {
				if err := conn.Send(ctx, message); err != nil {
					b.Fatal(err)
				}
				if _, err := conn.Recv(ctx, message); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

// BenchmarkScrape gathers an endpoint that has 100 peers.
func BenchmarkScrape(b *testing.B) {
	p := newPair(b, "127.0.0.1", "socket")
	for range 100 {
		p.connect(b)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(NewCollector(p.server, "a"))
	for b.Loop() {
		_, err := registry.Gather()
		require.NoError(b, err)
	}
}
