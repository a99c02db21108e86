// Blobstore is an object store on package rpc, with its objects in files. A call attaches the
// client's buffer, which the server reads for PUT and writes for GET, through a pool of fixed size.
//
// It runs a server and four clients, kills a client, restarts the server, and checks that every
// acknowledged PUT reads back.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"time"

	"github.com/weft/weft/examples/internal/job"
)

var (
	duration = flag.Duration("duration", 6*time.Second, "how long the load runs")
	dir      = flag.String("dir", "", "make the store's temporary directory here")
)

func main() {
	job.Main(direct, map[string]job.Role{"server": serve, "client": load})
}

func direct() {
	if *duration <= 0 {
		log.Fatal("-duration must be positive")
	}
	store := job.Must(os.MkdirTemp(*dir, "blobstore"))
	interrupted := make(chan os.Signal, 1)
	signal.Notify(interrupted, os.Interrupt)
	go func() {
		reason := <-interrupted
		job.Check(os.RemoveAll(store))
		log.Fatal(reason)
	}()
	server := job.Start("server", "-dir", store)
	addr := job.Read[string](server)

	var clients []*job.Process
	for range 4 {
		clients = append(clients, job.Start("client", "-addr", addr))
	}
	var transport string
	for _, client := range clients {
		transport = job.Read[string](client)
	}
	fmt.Printf("4 clients of %d goroutines over %s, objects of 4 KiB to %d MiB\n", workers, transport, largest()>>20)

	time.Sleep(*duration / 3)
	clients[0].Kill()
	clients[0] = job.Start("client", "-addr", addr)
	job.Read[string](clients[0])
	time.Sleep(*duration / 3)
	server.Kill()
	server = job.Start("server", "-dir", store, "-addr", addr)
	job.Read[string](server)
	fmt.Println("killed and replaced a client, and then the server")
	time.Sleep(*duration / 3)

	var total tally
	var rate float64
	for _, client := range clients {
		client.Stop()
	}
	for _, client := range clients {
		t := job.Last[tally](client)
		total.add(t)
		rate += float64(t.Bytes) / t.Elapsed.Seconds()
	}
	fmt.Printf("%d GETs and %d PUTs at %.0f MB/s; %d requests timed out and %d were cut off\n",
		total.Gets, total.Puts, rate/1e6, total.TimedOut, total.CutOff)
	fmt.Printf("GETs of up to 16 KiB under that load: median %v, p99 %v\n",
		job.Percentile(total.SmallGets, 50), job.Percentile(total.SmallGets, 99))

	server.Stop()
	memory := job.Last[footprint](server)
	fmt.Printf("server: %d MiB of pool, %d bytes of it still on loan, %d MiB of Go memory\n",
		memory.Pool.Reserved>>20, memory.Pool.InUse, memory.Go>>20)
	job.Check(os.RemoveAll(store))
	fmt.Println("verified: every GET, and every acknowledged PUT")
}
