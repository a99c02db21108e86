package card

import (
	"context"
	"errors"
	"fmt"

	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/mr"
)

const (
	transmitDepth = 256
	minTransmits  = 4
	minReceives   = 8
	minSend       = driver.MinFrame + headerSize

	// minTail is about where two copies start to cost more than a round trip and padding.
	minTail = 64 << 10
	window  = 4 << 20
)

// half is a link that is not yet connected.
type half struct {
	link  *link // nil once Connect has had it
	terms terms
	addr  []byte
}

func (d device) Prepare(setup driver.Setup) (driver.Pending, error) {
	info := d.card.Info()
	// One receive more than the slots is the destination of a tail.
	queue, err := d.card.NewQueue(setup, driver.Depth{Transmit: transmitDepth, Receive: receiveSlots + 1})
	if err != nil {
		return nil, err
	}
	l := &link{name: info.Name, transport: d.transport, table: setup.Table, queue: queue, registrar: queue.Registrar()}
	l.ownRegistrar = l.registrar != d.card.Registrar()
	l.cache = d.transport.cacheOf(l.registrar)
	h := &half{link: l}
	if err := h.prepare(info.Native&putGet == putGet); err != nil {
		return nil, errors.Join(fmt.Errorf("prepare a link on %s: %w", info.Name, err), l.Close())
	}
	h.addr = append(h.terms.append(nil), queue.Address()...)
	return h, nil
}

func (h *half) prepare(oneSided bool) error {
	l := h.link
	limits := l.queue.Limits()
	h.terms = terms{receives: min(limits.Depth.Receive-1, receiveSlots), maxSend: min(limits.MaxSend, driver.MaxPiece), oneSided: oneSided}
	if h.terms.receives < minReceives || limits.Depth.Transmit < minTransmits || limits.MaxSend < minSend {
		return fmt.Errorf("%w: the device's queues are too small: %+v", errors.ErrUnsupported, limits)
	}
	l.area.memory = make([]byte, areaSize)
	keys, err := l.pin(l.area.memory, mr.Local)
	if err != nil {
		return err
	}
	l.area.key = keys.Local
	if oneSided {
		// Two words, which the allocator does not pack with anything else.
		if keys, err = l.pin(make([]byte, 2*wordSize), mr.RemoteRead); err != nil {
			return err
		}
		h.terms.flush = driver.RemoteKey{Base: keys.Base, Key: keys.Remote}
	}

	l.out.depth = limits.Depth.Transmit
	for i := range sendSlots {
		l.out.free = append(l.out.free, slot(sendsAt+i*slotSize))
	}
	l.in.slots, l.in.slotSize = h.terms.receives, min(slotSize, h.terms.maxSend)
	for i := range l.in.slots {
		l.recycle(slot(i * slotSize))
	}
	l.repost()
	l.in.announced = l.in.posted
	return l.refusal
}

func (l *link) pin(memory []byte, access mr.Access) (mr.Keys, error) {
	registration, err := mr.Pin(l.registrar, memory, access)
	if err != nil {
		return mr.Keys{}, err
	}
	l.pins = append(l.pins, registration)
	return registration.Keys(), nil
}

func (h *half) Address() []byte { return h.addr }

func (h *half) Connect(ctx context.Context, address []byte) (driver.Link, error) {
	l := h.link
	h.link = nil
	peer, address, err := parseTerms(address)
	if err == nil {
		err = l.queue.Connect(ctx, address)
	}
	if err != nil {
		return nil, errors.Join(err, l.Close())
	}
	maxSend := min(h.terms.maxSend, peer.maxSend)
	l.limits = driver.Limits{Frame: min(slotSize, maxSend) - headerSize, Window: window}
	if maxSend >= minTail {
		l.limits.MinTail, l.limits.MaxTail = minTail, maxSend
	}
	l.out.limit = position(peer.receives)
	if !h.terms.oneSided || !peer.oneSided {
		return l, nil
	}
	return &oneSidedLink{link: l, exposer: exposer{l.registrar}, flush: peer.flush, needsFlush: l.queue.Limits().WriteNeedsRead}, nil
}

func (h *half) Close() error {
	l := h.link
	if l == nil {
		return nil
	}
	h.link = nil
	return l.Close()
}
