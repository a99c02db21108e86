package ofi

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/weft/weft/cgo/fi"
	"github.com/weft/weft/internal/sysinfo"
)

// A Query says what endpoints must offer. The zero value finds whatever can send messages.
type Query struct {
	// Provider is an exact name. A layered provider has both of its own, as in "tcp;ofi_rxm".
	Provider string
	Type     EndpointType
	Caps     Caps  // default CapMsg
	Order    Order // the guarantees needed
	// Completion is TransmitComplete or DeliveryComplete if operations will ask for it.
	Completion OpFlags

	// Interface names a network interface or a device.
	Interface string
	// Source is the local address. Without it or Interface, every interface is a candidate.
	Source      Address
	Destination Address

	// MRMode is the rules that the program can follow; Info.MRMode has those that it must.
	// The default is MRAll, but without MRVirtAddr for shm, which would then ignore keys.
	MRMode         MRMode
	Threading      Threading
	Progress       Progress
	TxSize, RxSize int // zero: the provider's default
}

// A Discovery is the answer to a Query.
type Discovery struct {
	Found    []*Info // best first, in libfabric's opinion
	Rejected []Rejection
}

// A Rejection says why a candidate does not meet a Query.
type Rejection struct {
	Candidate string // a provider, or one of its Infos
	Reason    string
}

// String returns "candidate: reason".
func (r Rejection) String() string { return r.Candidate + ": " + r.Reason }

// Discover finds what meets q. If that is nothing, the error matches [ErrNoProvider]
// and quotes the rejections, which are returned too.
func Discover(q Query) (Discovery, error) {
	if _, err := load(); err != nil {
		return Discovery{}, err
	}
	var d Discovery
	if err := d.search(q); err != nil {
		return Discovery{}, &Error{Op: "discover", Err: err}
	}
	if len(d.Found) == 0 {
		reasons := make([]string, len(d.Rejected))
		for i, r := range d.Rejected {
			reasons[i] = r.String()
		}
		return d, &Error{Op: "discover", Err: fmt.Errorf("%w (%s)", ErrNoProvider, strings.Join(reasons, "; "))}
	}
	return d, nil
}

func (d *Discovery) search(q Query) error {
	if err := q.check(); err != nil {
		return err
	}
	q.Caps = cmp.Or(q.Caps, CapMsg)
	if q.Provider != "" {
		d.ask(q.Provider, q)
		return nil
	}
	// Providers are asked one by one because an unnamed query hides the ones that failed.
	providers, err := coreProviders()
	for _, provider := range providers {
		d.ask(provider, q)
	}
	if len(providers) == 0 {
		d.reject("libfabric", "it has no provider"+filterHint())
	}
	return err
}

func (q *Query) check() error {
	switch {
	case q.Type > RDM || q.Threading > ThreadDomain || q.Progress > ProgressAuto:
		return invalid("type %v, threading %v, progress %v", q.Type, q.Threading, q.Progress)
	case q.TxSize < 0 || q.RxSize < 0:
		return invalid("negative queue size")
	case q.Completion&^(TransmitComplete|DeliveryComplete) != 0:
		return invalid("flags %#x are no level of completion", uint64(q.Completion))
	case len(q.Source) > fi.MaxAddress || len(q.Destination) > fi.MaxAddress:
		return invalid("an address is longer than %d bytes", fi.MaxAddress)
	case len(q.Source) > 0 && len(q.Destination) > 0 && q.Source.format() != q.Destination.format():
		return invalid("source %v and destination %v differ in kind", q.Source, q.Destination)
	case strings.ContainsRune(q.Provider, 0):
		return invalid("provider %q", q.Provider)
	}
	return nil
}

// coreProviders leaves out those that only layer over others or hook into them.
func coreProviders() ([]string, error) {
	names, err := fi.Providers()
	if errors.Is(err, syscall.ENODATA) {
		return nil, nil
	}
	return slices.DeleteFunc(names, func(name string) bool {
		return strings.HasPrefix(name, "ofi_") || strings.HasPrefix(name, "off_") || name == "lnx"
	}), err
}

func (d *Discovery) reject(candidate, reason string) {
	r := Rejection{candidate, reason}
	if !slices.Contains(d.Rejected, r) {
		d.Rejected = append(d.Rejected, r)
	}
}

func (d *Discovery) ask(provider string, q Query) {
	hints := q.hints(provider)
	natives, err := fi.GetInfo(hints)
	if err != nil {
		d.reject(provider, explain(hints, err))
	}
	for _, native := range natives {
		info := newInfo(native)
		if reason := q.mismatch(info); reason != "" {
			d.reject(info.String(), reason)
		} else {
			d.Found = append(d.Found, info)
		}
	}
}

func (q *Query) hints(provider string) fi.Attributes {
	hints := fi.Attributes{
		Provider:      provider,
		Type:          int(q.Type),
		Caps:          uint64(q.Caps),
		Mode:          fi.ModeContext | fi.ModeContext2 | fi.ModeRxCQData,
		Order:         uint64(q.Order),
		OpFlags:       uint64(q.Completion),
		MRMode:        int(cmp.Or(q.MRMode, MRAll) & MRAll),
		Threading:     fi.ThreadSafe,
		Progress:      fi.ProgressManual,
		AddressFormat: cmp.Or(q.Source.format(), q.Destination.format()),
		Source:        q.Source,
		Destination:   q.Destination,
		TxSize:        q.TxSize,
		RxSize:        q.RxSize,
	}
	if q.Type == DGRAM {
		hints.Mode |= fi.ModePrefix
	}
	if q.MRMode == 0 && provider == "shm" {
		hints.MRMode &^= fi.MRVirtAddr
	}
	if q.Threading == ThreadDomain {
		hints.Threading = fi.ThreadDomain
	}
	if q.Progress == ProgressAuto {
		hints.Progress = fi.ProgressAuto
	}
	return hints
}

// mismatch checks what libfabric does not, and returns "" if info meets q.
func (q *Query) mismatch(info *Info) string {
	switch {
	case q.Provider != "" && !strings.EqualFold(q.Provider, info.Provider):
		return "is layered; ask for it by its full name"
	case q.Caps.Has(CapAtomic) && !info.Caps.Has(CapAtomic):
		return "lacks atomic"
	case q.Interface != "" && !info.isOn(q.Interface):
		return fmt.Sprintf("is not on interface %q", q.Interface)
	}
	return ""
}

func (i *Info) isOn(name string) bool {
	if i.Domain == name {
		return true
	}
	source, onIP := i.Source.AddrPort()
	link, err := net.InterfaceByName(name)
	if !onIP || err != nil {
		return false
	}
	prefixes, _ := sysinfo.Prefixes(*link) // an interface whose addresses are unknown matches nothing
	return slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return p.Addr() == source.Addr().Unmap().WithZone("") })
}

func filterHint() string {
	if filter := os.Getenv("FI_PROVIDER"); filter != "" {
		return fmt.Sprintf(" under FI_PROVIDER=%q; unset that", filter)
	}
	return ""
}
