package ofi

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/weft/weft/cgo/fi"
)

// explain says why a provider refused want. libfabric only says "no data", so this adds
// the demands one at a time and names the first that fails.
func explain(want fi.Attributes, refusal error) string {
	if !errors.Is(refusal, syscall.ENODATA) {
		return refusal.Error()
	}
	if reason := absence(want.Provider); reason != "" {
		return reason
	}
	hints := fi.Attributes{Provider: want.Provider, Mode: want.Mode, MRMode: int(MRAll)}
	for _, d := range demands(want, &hints) {
		d.add()
		if _, err := fi.GetInfo(hints); err != nil {
			return d.unmet
		}
	}
	return "refuses this combination; FI_LOG_LEVEL=info shows why"
}

func absence(provider string) string {
	core, _, _ := strings.Cut(provider, ";")
	present, err := coreProviders()
	if err != nil || slices.Contains(present, strings.ToLower(core)) {
		return ""
	}
	return fmt.Sprintf("is not among this libfabric's providers (%s), or found no device%s",
		strings.Join(present, ", "), filterHint())
}

type demand struct {
	add   func()
	unmet string
}

// demands returns the steps that turn hints into want.
func demands(want fi.Attributes, hints *fi.Attributes) []demand {
	steps := []demand{
		{func() {}, "has no usable device on this host" + filterHint()},
		{func() { hints.Type = want.Type }, fmt.Sprintf("has no %v endpoints", EndpointType(want.Type))},
	}
	for _, c := range capNames {
		if Caps(want.Caps).Has(c.bit) {
			steps = append(steps, demand{func() { hints.Caps |= uint64(c.bit) }, "lacks " + c.name})
		}
	}
	return append(steps,
		demand{func() { hints.MRMode = want.MRMode }, fmt.Sprintf("needs more registration modes than %v", MRMode(want.MRMode))},
		demand{func() { hints.Order = want.Order }, fmt.Sprintf("does not keep the order %v", Order(want.Order))},
		demand{func() { hints.OpFlags = want.OpFlags }, "lacks that level of completion"},
		demand{func() { hints.Threading = want.Threading }, "lacks that threading level"},
		demand{func() { hints.Progress = want.Progress }, "lacks that kind of progress"},
		demand{func() { hints.TxSize = want.TxSize }, fmt.Sprintf("cannot queue %d transmissions", want.TxSize)},
		demand{func() { hints.RxSize = want.RxSize }, fmt.Sprintf("cannot queue %d receives", want.RxSize)},
		demand{func() { hints.AddressFormat = want.AddressFormat }, "has no addresses of that kind"},
		demand{func() { hints.Source = want.Source }, fmt.Sprintf("cannot use the address %v", Address(want.Source))},
		demand{func() { hints.Destination = want.Destination }, fmt.Sprintf("cannot reach %v", Address(want.Destination))},
	)
}
