package main

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"net"
	"os"
	"strconv"

	"github.com/weft/weft/bench/internal/child"
	"github.com/weft/weft/bench/internal/job"
	"github.com/weft/weft/bench/internal/units"
	"github.com/weft/weft/bench/internal/workload"
)

func serve(ctx context.Context, o *options, args []string) error {
	var addr string
	maxMemory := units.GiB
	o.addServerFlags()
	single(o, &addr, "listen", "the `host:port` to listen on; port 0 takes a free one", address)
	single(o, &maxMemory, "max-memory", "the `size` of the buffers that all clients together may ask for (default 1GiB)", units.ParseSize)
	if err := o.parse(args); err != nil {
		return err
	}
	if addr == "" {
		return usageError{errors.New("serve has no default address; give one, as in -listen 127.0.0.1:7471")}
	}
	server := workload.Server{Config: o.config(), MaxMemory: int64(maxMemory), Log: slog.New(slog.NewTextHandler(os.Stderr, nil))}
	return server.Serve(ctx, addr, func(addr net.Addr) { o.console.Printf("listening on %s\n", addr) })
}

// serveParent is the passive end that a workload.Runner starts for itself.
func serveParent(ctx context.Context, o *options, args []string) error {
	o.addServerFlags()
	if err := o.parse(args); err != nil {
		return err
	}
	server := workload.Server{Config: o.config(), MaxMemory: math.MaxInt64, Private: true, Log: slog.New(slog.DiscardHandler)}
	return server.Serve(child.Lifeline(ctx), workload.Loopback, func(addr net.Addr) { o.console.Printf("%s\n", addr) })
}

// addServerFlags adds those that choose a server's configuration.
func (o *options) addServerFlags() {
	o.addPathFlags("all that work")
	o.BoolFunc("tls", "serve only clients that have -tls; any certificate will do", func(text string) (err error) {
		wanted, err := strconv.ParseBool(text)
		if o.tls = nil; wanted {
			o.tls, err = job.ThrowawayTLS()
		}
		return err
	})
}
