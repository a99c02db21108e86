//go:build unix

package main

import (
	"context"
	"io"
	"log"
	"time"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/examples/internal/job"
	"github.com/weft/weft/mr"
)

func read(ctx context.Context, ep *endpoint.Endpoint) {
	conn := job.Must(ep.Dial(ctx, *job.Addr))
	batch := conn.NewBatch()
	var model *mr.Region // registered once, and reused for every version
	checked := 0
	for {
		m, err := job.Recv[manifest](ctx, conn, tag)
		if err == io.EOF {
			break
		}
		job.Check(err)

		before, reused := registrations(ep), model != nil
		if !reused {
			model = job.Must(ep.Alloc(m.File.Len(), mr.Local))
		}
		start := time.Now()
		batch.Reset()
		for _, t := range m.Tensors {
			batch.GetSpan(model.Span().Slice(t.Offset, t.Size), m.File.Slice(t.Offset, t.Size))
		}
		job.Check(batch.Start())
		if m.Version == *stallAt {
			job.Report("kill me")
			<-ctx.Done()
		}
		job.Check(batch.Wait(ctx))
		receipt := pull{conn.Path().Transport, m.File.Len(), time.Since(start), registrations(ep) - before}

		if reused && receipt.Registrations > 0 {
			log.Fatalf("version %d needed %d new registrations", m.Version, receipt.Registrations)
		}
		for i, t := range m.Tensors {
			if checksum(model.Bytes()[t.Offset:][:t.Size]) != t.Checksum {
				log.Fatalf("tensor %d of version %d is wrong", i, m.Version)
			}
			checked++
		}
		job.Check(job.Send(ctx, conn, tag, receipt))
	}
	job.Report(checked)
}

// registrations counts regions, and the plain slices that a card had to register on the fly.
func registrations(ep *endpoint.Endpoint) int {
	stats := ep.Stats()
	return stats.Regions + int(stats.Cache.Misses)
}
