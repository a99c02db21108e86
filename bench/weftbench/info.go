package main

import (
	"cmp"
	"context"
	"errors"

	"github.com/weft/weft/bench/internal/host"
	"github.com/weft/weft/bench/internal/job"
	"github.com/weft/weft/bench/internal/suite"
)

var errNoTransport = errors.New("no transport is usable; weftbench info says why")

func info(o *options, args []string) error {
	o.addPathFlags("all")
	o.addJSONFlag()
	if err := o.parse(args); err != nil {
		return err
	}
	transports, err := host.Transports(o.config())
	if err != nil {
		return err
	}
	o.console.Printf("%s\n%s\n", host.TransportTable(transports), host.DeviceTable(transports))
	for _, transport := range transports {
		o.console.Record(transport)
	}
	for _, fact := range host.Facts() {
		o.console.Printf("%-16s%s\n", fact.Name, fact.Value)
		o.console.Record(fact)
	}
	return nil
}

func tour(ctx context.Context, o *options, args []string) error {
	lab := suite.Lab{Console: o.console}
	defer lab.Close()
	o.addPathFlags("all that work")
	o.addJSONFlag()
	o.addTimeFlags(&lab.Grid.Base, "what makes ten seconds in all")
	if err := o.parse(args); err != nil {
		return err
	}
	transports, err := host.Transports(o.config())
	if err != nil {
		return err
	}
	lab.Grid.Transports, lab.Runner.Devices, lab.Runner.Fabric = host.Names(transports, true), o.devices, o.fabric
	o.console.Printf("weft on %s\nusable:    %s\nunusable:  %s\n\n", host.Summary(),
		cmp.Or(job.List(lab.Grid.Transports), "none"), cmp.Or(job.List(host.Names(transports, false)), "none"))
	if len(lab.Grid.Transports) == 0 {
		return errNoTransport
	}
	return lab.Tour(ctx)
}
