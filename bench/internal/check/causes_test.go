package check

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/bench/internal/job"
	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/internal/sysfstest"
)

const card = "class/infiniband/mlx5_0/"

// sound returns the tree of a host with nothing wrong, and its process's files under proc.
func sound(t *testing.T) *sysfstest.Host {
	tree := sysfstest.New(t)
	tree.AddCard("mlx5_0", "pci0000:00/0000:00:01.0/0000:01:00.0", 1, 400)
	for file, text := range map[string]string{
		card + "device/current_link_width": "16", card + "device/current_link_speed": "32.0 GT/s PCIe",
		card + "device/max_link_width": "16", card + "device/max_link_speed": "32.0 GT/s PCIe",
		card + "device/local_cpulist": "8-15,24-31", card + "ports/1/hw_counters/packet_seq_err": "7",
		"proc/limits": "Max locked memory         unlimited            unlimited            bytes", "proc/status": "Cpus_allowed_list:\t9,24-27",
	} {
		tree.Write(file, text)
	}
	return tree
}

// reportOn has one rail of 400 Gb/s, whose Put reached half of that.
func reportOn(dialer, listener Host) *Report {
	device := endpoint.Device{Name: "mlx5_0", Detail: "port 1, GID 3 (10.0.0.1, RoCE v2), MTU 4096, traffic class 106", Speed: 400e9, NUMA: 1}
	rail := endpoint.Rail{Device: device, Peer: device}
	put := job.NewResult(job.Spec{Mode: job.Bandwidth, Op: job.Put, Size: 1e6}, 25_000, 1)
	return &Report{
		Hosts: [2]Host{dialer, listener}, Path: endpoint.Path{Transport: "verbs", Rails: []endpoint.Rail{rail}},
		Trials: []Trial{{Name: "r", Rail: &rail, LineRate: lineRate(rail), Passed: stepCount, Timings: []Timing{{Weft: put}}}},
	}
}

func TestFaultsOfAHostAreNamed(t *testing.T) {
	for want, change := range map[string][2]string{
		"": {"unrelated", ""},
		"Locked memory: the listener may pin only 8 MiB":             {"proc/limits", "Max locked memory         8388608   8388608   bytes"},
		"PCIe width: the listener's mlx5_0 has x8 at 32 GT/s":        {card + "device/current_link_width", "8"},
		"PCIe width: the listener's mlx5_0 has x16 at 16 GT/s":       {card + "device/current_link_speed", "16.0 GT/s PCIe"},
		"NUMA: the listener's mlx5_0 is on node 1":                   {"proc/status", "Cpus_allowed_list:\t0-31"},
		"(packet_seq_err +5) in traffic class 106, which is DSCP 26": {card + "ports/1/hw_counters/packet_seq_err", "12"},
	} {
		tree := sound(t)
		read := func() Host { return readHost(tree.Root, tree.Root+"/proc") }
		dialer := read()
		tree.Write(change[0], change[1])
		listener := read()
		listener.Cards["mlx5_0"].Counters["packet_seq_err"] = 7 // as before the check
		listener.countLosses(read())
		causes := reportOn(dialer, listener).Causes()
		if want == "" {
			assert.Empty(t, causes)
		} else if assert.Len(t, causes, 1, want) {
			assert.Contains(t, causes[0], want)
		}
	}
}

func TestFaultsOfARailAreNamed(t *testing.T) {
	describe := func(device *endpoint.Device, old, new string) {
		device.Detail = strings.Replace(device.Detail, old, new, 1)
	}
	for want, change := range map[string]func(*Trial){
		"have 4096 and 1024":                                  func(t *Trial) { describe(&t.Rail.Peer, "4096", "1024") },
		"sends packets of 1024 bytes":                         func(t *Trial) { describe(&t.Rail.Peer, "4096", "1024"); t.Rail.Device = t.Rail.Peer },
		"a switch may drop packets":                           func(t *Trial) { t.Passed, t.Failure, t.Timings = largeTransfers, errors.New("silence"), nil },
		"traffic classes 106 and 0":                           func(t *Trial) { describe(&t.Rail.Peer, "106", "0") },
		"run at 400 and 200 Gb/s":                             func(t *Trial) { t.Rail.Peer.Speed = 200e9 },
		"its put has 55% of the bandwidth that perftest gets": func(t *Trial) { t.Timings[0].Tools[0].Usec = 22 },
	} {
		r := reportOn(Host{}, Host{})
		change(&r.Trials[0])
		require.Len(t, r.Causes(), 1, want)
		assert.Contains(t, r.Summary(), want)
		assert.Equal(t, r.Trials[0].Failure != nil, r.Failed())
	}
}

// Whatever the other end says of itself, there is a report, with nothing in it that a terminal would obey.
func FuzzReport(f *testing.F) {
	f.Add([]byte(`{"Facts":[{"fact":"\u001b[2J"}],"Cards":{"mlx5_0":{"LocalCPUs":"-,1-","Link":{"Lanes":-1}}},"Memlock":1}`), "MTU 99999999999999999999 \x1b")
	f.Fuzz(func(t *testing.T, host []byte, detail string) {
		var listener Host
		_ = json.Unmarshal(host, &listener) // what it has filled in so far will do
		listener.countLosses(listener)
		r := reportOn(Host{}, listener)
		r.Trials[0].Rail.Peer.Detail, r.Path.Rails[0].Peer.Detail = detail, detail
		require.NotContains(t, r.String(), "\x1b")
	})
}
