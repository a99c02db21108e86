package ofishm

import (
	"errors"
	"os"

	"github.com/weft/weft/internal/pages"
	"github.com/weft/weft/internal/unwind"
	"github.com/weft/weft/ofi"
)

const (
	// messageSize fits in the provider's command queue, its quickest path.
	messageSize = 192
	// receives lets half wait to be posted again, while one is still there for every slot.
	receives  = 2 * slots
	queueSize = 2 * receives
	// providerSpace covers the part of the provider's file that such messages touch.
	providerSpace = 512 << 10
)

// A port is the provider's side of a link.
type port struct {
	peers     *ofi.AV
	queue     *ofi.CQ
	endpoint  *ofi.Endpoint
	peer      ofi.Peer
	canInject bool
	buffers   []byte
	receives  [receives]ofi.Op
	posted    uint64 // receives, counted from the start
}

func address(f files) ofi.Address { return ofi.NamedAddress("fi_ns://" + string(f)) }

func (p *port) open(fabric *ofi.Fabric, info *ofi.Info, mine files, resources *unwind.Stack) (err error) {
	p.canInject = info.InjectSize >= messageSize
	if p.buffers, err = pages.Map(receives * messageSize); err != nil {
		return err
	}
	resources.Push(func() error { return pages.Unmap(p.buffers) })
	domain, err := fabric.OpenDomain(ofi.DomainConfig{Info: info})
	if resources.Keep(domain, err) != nil {
		return err
	}
	if p.peers, err = domain.OpenAV(1); resources.Keep(p.peers, err) != nil {
		return err
	}
	if p.queue, err = domain.OpenCQ(ofi.CQConfig{Size: queueSize, PollOnly: true}); resources.Keep(p.queue, err) != nil {
		return err
	}
	p.endpoint, err = domain.OpenEndpoint(ofi.EndpointConfig{CQ: p.queue, AV: p.peers, Source: address(mine), SelectiveCompletion: !p.canInject})
	if resources.Keep(p.endpoint, err) != nil {
		return err
	}
	file, err := os.OpenFile(mine.provider(), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	if err := errors.Join(trim(file, mine), reserve(int(file.Fd()), providerSpace), file.Close()); err != nil {
		return err
	}
	for i := range p.receives {
		p.receives[i] = ofi.Op{Kind: ofi.OpRecv, Buffer: ofi.Registered(p.buffer(uint64(i)), 0), Peer: ofi.AnyPeer}
	}
	return p.receive(0)
}

func (p *port) buffer(message uint64) []byte {
	return p.buffers[message%receives*messageSize:][:messageSize]
}

// receive posts every buffer that the first released messages leave free.
// It needs no guard: the provider takes the peer's lock here only for a message that found no receive.
func (p *port) receive(released uint64) error {
	for p.posted < released+receives {
		first := p.posted % receives
		n, err := p.endpoint.Post(p.receives[first:min(first+released+receives-p.posted, receives)])
		if p.posted += uint64(n); err != nil {
			return err
		}
	}
	return nil
}

// send copies message to the peer's queue before it returns, as the provider does with any that small.
func (p *port) send(message []byte) error {
	if p.canInject {
		return p.endpoint.Inject(message, p.peer)
	}
	_, err := p.endpoint.Post([]ofi.Op{{Kind: ofi.OpSend, Flags: ofi.Silent, Buffer: ofi.Registered(message, 0), Peer: p.peer}})
	return err
}
