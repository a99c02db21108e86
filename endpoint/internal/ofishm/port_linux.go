package ofishm

import (
	"errors"
	"os"
	"sync"

	"github.com/weft/weft/internal/pages"
	"github.com/weft/weft/internal/unwind"
	"github.com/weft/weft/ofi"
)

const (
	// messageSize fits in the provider's command queue, its quickest path.
	messageSize = 192
	// receives are posted again half at a time, so that one is there for every slot.
	receives  = 2 * slots
	queueSize = 2 * receives
	// providerSpace covers the part of the provider's file that such messages touch.
	providerSpace = 512 << 10
)

// A port is the provider's side of a link.
type port struct {
	resources unwind.Stack
	peers     *ofi.AV
	queue     *ofi.CQ
	endpoint  *ofi.Endpoint
	peer      ofi.Peer
	inserted  bool
	buffers   []byte

	mine, theirs files
	closed       bool // guarded by ports
}

// ports holds the open ports of this process. Two of them that are connected share one mapping
// of each queue, which the provider frees with either; so they are closed together.
var ports = struct {
	sync.Mutex
	byName map[files]*port
}{byName: map[files]*port{}}

func address(f files) ofi.Address { return ofi.NamedAddress("fi_ns://" + string(f)) }

func openPort(fabric *ofi.Fabric, mine, theirs files) (_ *port, err error) {
	p := &port{mine: mine, theirs: theirs}
	defer p.resources.CloseIf(&err)
	if p.buffers, err = pages.Map(receives * messageSize); err != nil {
		return nil, err
	}
	p.resources.Push(func() error { return pages.Unmap(p.buffers) })
	domain, err := fabric.OpenDomain(ofi.DomainConfig{})
	if p.resources.Keep(domain, err) != nil {
		return nil, err
	}
	if p.peers, err = domain.OpenAV(1); p.resources.Keep(p.peers, err) != nil {
		return nil, err
	}
	if p.queue, err = domain.OpenCQ(ofi.CQConfig{Size: queueSize, PollOnly: true}); p.resources.Keep(p.queue, err) != nil {
		return nil, err
	}
	p.endpoint, err = domain.OpenEndpoint(ofi.EndpointConfig{CQ: p.queue, AV: p.peers, Source: address(mine)})
	if p.resources.Keep(p.endpoint, err) != nil {
		return nil, err
	}
	file, err := os.OpenFile(mine.provider(), os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(reserve(int(file.Fd()), providerSpace), file.Close()); err != nil {
		return nil, err
	}
	for message := range uint64(receives) {
		if err := p.receive(message); err != nil {
			return nil, err
		}
	}
	ports.Lock()
	defer ports.Unlock()
	ports.byName[mine] = p
	return p, nil
}

func (p *port) buffer(message uint64) []byte {
	return p.buffers[message%receives*messageSize:][:messageSize]
}

func (p *port) receive(message uint64) error {
	return p.endpoint.Recv(ofi.Registered(p.buffer(message), 0), message)
}

func (p *port) insertPeer() (err error) {
	ports.Lock()
	defer ports.Unlock()
	p.peer, err = p.peers.Insert(address(p.theirs))
	p.inserted = err == nil
	return err
}

func (p *port) close() (err error) {
	ports.Lock()
	defer ports.Unlock()
	p.closed = true
	both := []*port{p}
	if sibling := ports.byName[p.theirs]; sibling != nil {
		if !sibling.closed {
			return nil
		}
		both = append(both, sibling)
	}
	for _, p := range both {
		if p.inserted {
			err = errors.Join(err, p.peers.Remove(p.peer))
		}
	}
	for _, p := range both {
		delete(ports.byName, p.mine)
		err = errors.Join(err, p.resources.Close())
	}
	return err
}
