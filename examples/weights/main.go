//go:build unix

// Weights distributes a model from a trainer to inference servers. The trainer maps a checkpoint
// of 1.5 GB, in 300 uneven tensors, and publishes a handle to it. Three readers pull the tensors
// while the trainer's program sleeps, and check them.
//
// There are five versions. One reader dies in the middle of the third, and another takes its place.
package main

import (
	"flag"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/weft/weft/examples/internal/job"
	"github.com/weft/weft/mr"
)

var (
	dir     = flag.String("dir", "", "write the temporary checkpoints here")
	stallAt = flag.Int("stall-at", 0, "a reader never finishes this version; the program sets it")
)

const (
	tensors  = 300
	readers  = 3
	versions = 5
	tag      = 0
)

// A manifest describes one version of the checkpoint.
type manifest struct {
	Version int
	File    mr.Remote
	Tensors []tensor
}

type tensor struct {
	Offset, Size int
	Checksum     uint32
}

func checksum(p []byte) uint32 { return crc32.Checksum(p, crc32.MakeTable(crc32.Castagnoli)) }

// A pull is a reader's receipt for one version.
type pull struct {
	Transport     string
	Bytes         int
	Took          time.Duration
	Registrations int
}

func main() { job.Main(direct, map[string]job.Role{"trainer": train, "reader": read}) }

func direct() {
	trainer := job.Start("trainer")
	addr := job.Read[string](trainer)
	all := []*job.Process{job.Start("reader", "-addr", addr, "-stall-at", "3")}
	for len(all) < readers {
		all = append(all, job.Start("reader", "-addr", addr))
	}

	for version := 1; version <= versions; version++ {
		if version == 3 {
			job.Read[string](all[0])
			all[0].Kill()
			all[0] = job.Start("reader", "-addr", addr)
			fmt.Println("killed a reader in the middle of version 3, and started another")
		}
		pulls := job.Read[[readers]pull](trainer)
		var slowest time.Duration
		var registrations int
		for _, p := range pulls {
			slowest, registrations = max(slowest, p.Took), registrations+p.Registrations
		}
		fmt.Printf("version %d: %d readers pulled %d MB each over %s, the slowest in %v, with %d new registrations\n",
			version, readers, pulls[0].Bytes/1e6, pulls[0].Transport, slowest.Round(time.Millisecond), registrations)
	}

	checked := 0
	for _, reader := range all {
		checked += job.Last[int](reader)
	}
	job.Last[string](trainer)
	fmt.Printf("verified: %d checksums\n", checked)
}
