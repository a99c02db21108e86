package ofitcp

import (
	"slices"

	"github.com/weft/weft/endpoint/internal/bell"
	"github.com/weft/weft/endpoint/internal/polite"
	"github.com/weft/weft/endpoint/internal/tcpcommon"
	"github.com/weft/weft/internal/unwind"
	"github.com/weft/weft/ofi"
)

// maxMembers keeps a hub's completion queue small.
const maxMembers = 256

// A hub is a domain and its queues. A domain costs from 0.3 to 16 MiB, so links share one:
// whichever polls hands the others their completions, and rings those that sleep.
//
// The last link to poll is the sentry. Its session is bound to poll again or to arm it, so only
// the sentry needs to watch the descriptor, and a busy link among idle ones wakes nobody.
type hub struct {
	members   int // guarded by the transport
	resources unwind.Stack
	fabric    *ofi.Fabric
	domain    *ofi.Domain
	events    *ofi.EQ
	queue     *ofi.CQ
	watched   *ofi.CQ
	fd        int

	mu          polite.Mutex // over every call into the provider, and the links' shared fields
	links       []*link      // by slot
	serial      uint64
	sentry      *link
	watcher     *bell.Bell
	completions [64]ofi.Completion
}

func openHub(query ofi.Query) (h *hub, err error) {
	found, err := ofi.Discover(query)
	if err != nil {
		return nil, err
	}
	h = &hub{}
	defer h.resources.CloseIf(&err)
	if h.fabric, err = ofi.OpenFabric(found.Found[0]); h.resources.Keep(h.fabric, err) != nil {
		return nil, err
	}
	if h.events, err = h.fabric.OpenEQ(ofi.EQConfig{PollOnly: true}); h.resources.Keep(h.events, err) != nil {
		return nil, err
	}
	if h.domain, err = h.fabric.OpenDomain(ofi.DomainConfig{}); h.resources.Keep(h.domain, err) != nil {
		return nil, err
	}
	// Twice what the members can have posted, since closed ones leave theirs behind for a moment.
	if h.queue, err = h.domain.OpenCQ(ofi.CQConfig{Size: 2 * maxMembers * (tcpcommon.MaxParts + 1), PollOnly: true}); h.resources.Keep(h.queue, err) != nil {
		return nil, err
	}
	// A queue's descriptor shows the sockets of its whole domain. On 1.17 it also stays readable
	// for good after the first completion, so it is taken from a queue that never has one.
	if h.watched, err = h.domain.OpenCQ(ofi.CQConfig{Size: 1}); h.resources.Keep(h.watched, err) != nil {
		return nil, err
	}
	h.fd, _ = h.watched.Descriptor()
	return h, nil
}

// An operation's id holds its link's serial number above the slot, so that one of a closed
// link is never taken for its successor's.
const slotBits = 16

func (h *hub) add(l *link) {
	slot := slices.Index(h.links, nil)
	if slot < 0 {
		slot, h.links = len(h.links), append(h.links, nil)
	}
	h.serial++
	h.links[slot], l.id = l, h.serial<<slotBits|uint64(slot)
}

func (h *hub) remove(l *link) {
	h.links[uint16(l.id)] = nil
	h.relieve(l)
}

// claim makes l the sentry.
func (h *hub) claim(l *link) {
	if h.sentry != l {
		h.unwatch()
		h.sentry = l
	}
}

func (h *hub) unwatch() {
	if h.watcher != nil {
		h.watcher.Forget(h.fd)
		h.watcher = nil
	}
}

// relieve finds another sentry if l is the one.
func (h *hub) relieve(l *link) {
	if l.sleeper = nil; h.sentry != l && h.sentry != nil {
		return
	}
	h.claim(nil)
	if i := slices.IndexFunc(h.links, func(k *link) bool { return k != nil && k.sleeper != nil }); i >= 0 {
		h.links[i].wake()
	}
}

// poll hands out completions, and reports whether it woke a link other than l.
func (h *hub) poll(l *link) (forOthers bool) {
	for n := len(h.completions); n == len(h.completions); {
		var err error
		n, err = h.queue.Poll(h.completions[:])
		l.fail(err)
		for i := range h.completions[:n] {
			c := &h.completions[i]
			if k := h.links[uint16(c.ID)]; k != nil && k.id == c.ID {
				k.completed(c)
				forOthers = k != l && k.wake() || forOthers
			}
		}
	}
	return forOthers
}

// pollEvents hands out news of connections, and the completions that looking for it brings about.
func (h *hub) pollEvents(l *link) error {
	defer h.poll(l)
	for {
		event, ok, err := h.events.Poll()
		if !ok {
			return err
		}
		i := slices.IndexFunc(h.links, func(l *link) bool {
			return l != nil && (event.Endpoint != nil && event.Endpoint == l.endpoint || event.Listener != nil && event.Listener == l.listener)
		})
		if i >= 0 {
			h.links[i].onEvent(event)
		}
	}
}
