package verbs_test

import (
	"context"
	"fmt"
	"log"
	"net/netip"

	"github.com/weft/weft/mr"
	"github.com/weft/weft/verbs"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// Two queue pairs on one device, one of which writes into the other's memory. Between
// hosts, the Peer and Remote values would travel over any connection that they share.
func Example() {
	at := must(verbs.Locate(netip.MustParseAddr("198.18.0.1")))
	device := must(verbs.Open(at.Device.Name))
	defer func() { check(device.Close()) }()
	pd := must(device.NewPD())
	defer func() { check(pd.Close()) }()
	cq := must(device.NewCQ(256))
	defer func() { check(cq.Close()) }()

	var pairs [2]*verbs.QP
	for i := range pairs {
		pairs[i] = must(pd.NewQP(verbs.QPConfig{SendCQ: cq, Port: at.Port.Number}))
		defer func() { check(pairs[i].Close()) }()
	}
	for i, qp := range pairs {
		check(qp.Connect(must(pairs[1-i].Peer(at.GID)), verbs.Path{Source: at.GID}))
	}

	source := must(pd.Register([]byte("hello"), mr.Local))
	defer func() { check(source.Close()) }()
	target := must(pd.Register(make([]byte, 5), mr.RemoteWrite))
	defer func() { check(target.Close()) }()

	must(pairs[0].PostSend([]verbs.SendRequest{
		{Op: verbs.Write, Local: source.Buffer(0, 5), Remote: target.Remote(), Flags: verbs.Signal},
	}))
	var done [1]verbs.Completion
	must(cq.Wait(context.Background(), done[:]))
	check(done[0].Err())
	fmt.Printf("%s\n", target.Bytes())
}

func ExampleProbe() {
	for _, name := range must(verbs.Names()) {
		info, err := verbs.Probe(name)
		if err != nil {
			fmt.Println(err)
			continue
		}
		fmt.Printf("%s: NUMA node %d, atomics %v\n", name, info.NUMA, info.Atomics)
	}
}

func ExamplePortInfo_ChooseGID() {
	addr := netip.MustParseAddr("192.0.2.7")
	port := verbs.PortInfo{GIDs: []verbs.GIDEntry{
		{Index: 1, GID: netip.MustParseAddr("fe80::1").As16(), Type: verbs.RoCEv2},
		{Index: 2, GID: addr.As16(), Type: verbs.RoCEv1},
		{Index: 3, GID: addr.As16(), Type: verbs.RoCEv2},
	}}
	fmt.Println(port.ChooseGID(addr))
	// Output: GID 3 (192.0.2.7, RoCE v2) true
}
