package ofi

import (
	"fmt"
	"syscall"

	"github.com/weft/weft/cgo/fi"
)

// A rule says what an endpoint admits of one kind of operation. Providers take their
// caller's word for most of this, and crash or overwrite memory when it is wrong.
type rule struct {
	allowed  bool
	receives bool
	directed bool // the operation's Peer counts
	// unmixed means that the provider crashes if receives that name a peer are cancelled,
	// or outstanding beside ones that name none.
	unmixed  bool
	needs    Caps
	flags    OpFlags
	notEmpty OpFlags // the flags that an operation of no bytes cannot have
	vector   int

	maxSize, injectSize int
}

func rulesFor(info *Info, selective bool) [opKinds]rule {
	const sending = transmitFlags | Inject | WithData
	rules := [opKinds]rule{
		OpSend:          {needs: CapMsg | CapSend, flags: sending},
		OpRecv:          {needs: CapMsg | CapRecv, flags: More},
		OpSendTagged:    {needs: CapTagged | CapSend, flags: sending},
		OpRecvTagged:    {needs: CapTagged | CapRecv, flags: More},
		OpRead:          {needs: CapRMA | CapRead, flags: transmitFlags},
		OpWrite:         {needs: CapRMA | CapWrite, flags: sending},
		OpAtomic:        {needs: CapAtomic | CapWrite, flags: transmitFlags | Inject},
		OpFetchAtomic:   {needs: CapAtomic | CapRead, flags: transmitFlags},
		OpCompareAtomic: {needs: CapAtomic | CapRead, flags: transmitFlags},
	}
	// Capabilities that name no direction have both.
	caps := info.Caps
	for _, directions := range []Caps{CapSend | CapRecv, CapRead | CapWrite | CapRemoteRead | CapRemoteWrite} {
		if caps&directions == 0 {
			caps |= directions
		}
	}
	for kind := OpSend; kind < opKinds; kind++ {
		r := &rules[kind]
		r.allowed, r.receives, r.vector = caps.Has(r.needs), kind.receives(), info.TxVector
		r.directed = info.Type != MSG && (!r.receives || caps.Has(CapDirectedRecv))
		r.maxSize, r.injectSize = info.MaxMessage, info.InjectSize
		if r.receives {
			r.vector = info.RxVector
		}
		if !selective {
			r.flags &^= Silent
		}
		if info.isShm() && !loadedVersion().AtLeast(1, 18) && kind != OpRead {
			r.notEmpty = DeliveryComplete // it would never complete, and hold up all that follow
		}
		if info.DataSize == 0 {
			r.flags &^= WithData
		}
	}
	sharesMatching := loadedVersion().AtLeast(2, 0) && (info.isShm() || info.isRxm() || info.Provider == "efa")
	rules[OpRecv].unmixed = sharesMatching && rules[OpRecv].directed
	return rules
}

// limitMessages refuses to send more than a peer's spill area takes.
func limitMessages(rules *[opKinds]rule, limit int) {
	for _, kind := range []OpKind{OpSend, OpSendTagged} {
		rules[kind].maxSize = min(rules[kind].maxSize, limit)
	}
}

// narrowRules applies the limits that an endpoint has for single kinds, below those of its Info.
func narrowRules(rules *[opKinds]rule, sizeLimit func(option int) (int, error)) {
	narrow := func(limit *int, option int) {
		if own, err := sizeLimit(option); err == nil { // most providers have none
			*limit = min(*limit, own)
		}
	}
	messages, tagged := [2]int{fi.OptMaxMsg, fi.OptInjectMsg}, [2]int{fi.OptMaxTagged, fi.OptInjectTagged}
	rma, atomics := [2]int{fi.OptMaxRMA, fi.OptInjectRMA}, [2]int{fi.OptMaxAtomic, fi.OptInjectAtomic}
	for kind, options := range map[OpKind][2]int{
		OpSend: messages, OpSendTagged: tagged, OpRead: rma, OpWrite: rma,
		OpAtomic: atomics, OpFetchAtomic: atomics, OpCompareAtomic: atomics,
	} {
		if r := &rules[kind]; r.allowed {
			narrow(&r.maxSize, options[0])
			narrow(&r.injectSize, options[1])
		}
	}
}

// admit checks an operation against its rule, and returns the peer to give the provider.
func (e *Endpoint) admit(r *rule, flags OpFlags, peer Peer) (Peer, error) {
	switch {
	case !r.allowed && r.needs == 0:
		return 0, invalid("Op.Kind is not set")
	case !r.allowed:
		return 0, unsupported("it needs the capabilities %v", r.needs)
	case flags&^r.flags != 0:
		return 0, invalid("flags %#x do not apply to this operation or endpoint", uint64(flags&^r.flags))
	case !r.receives && e.phase.Load() != connected:
		return 0, e.whyNotConnected()
	case !r.directed || r.receives && peer == AnyPeer:
		return AnyPeer, nil
	}
	switch entry := e.av.find(peer); {
	case entry == nil:
		return 0, errNoPeer(peer)
	case r.receives:
		return peer, nil
	default:
		return Peer(entry.route.Load()), nil
	}
}

func (e *Endpoint) checkSize(r *rule, size int, flags OpFlags) error {
	limit := r.maxSize
	if flags&Inject != 0 {
		limit = r.injectSize
	}
	if size-e.info.PrefixSize > limit || size < e.info.PrefixSize {
		return errSize(size, e.info.PrefixSize, limit)
	}
	if size == 0 && flags&r.notEmpty != 0 {
		return unsupported("DeliveryComplete takes at least one byte in this version")
	}
	return nil
}

func errSize(size, prefix, limit int) error {
	return fmt.Errorf("%d bytes are not within %d and %d: %w", size, prefix, prefix+limit, syscall.EMSGSIZE)
}
