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
	// receives are posted again half at a time, so that one is there for every slot.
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
	buffers   []byte // those of the receives, and then one to send from
}

func address(f files) ofi.Address { return ofi.NamedAddress("fi_ns://" + string(f)) }

func (p *port) open(fabric *ofi.Fabric, info *ofi.Info, mine files, resources *unwind.Stack) (err error) {
	p.canInject = info.InjectSize >= messageSize
	if p.buffers, err = pages.Map((receives + 1) * messageSize); err != nil {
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
	err = errors.Join(trim(file, mine), reserve(int(file.Fd()), providerSpace), file.Close())
	for message := uint64(0); message < receives && err == nil; message++ {
		err = p.receive(message)
	}
	return err
}

func (p *port) buffer(message uint64) []byte {
	return p.buffers[message%receives*messageSize:][:messageSize]
}

func (p *port) receive(message uint64) error {
	return p.endpoint.Recv(ofi.Registered(p.buffer(message), 0), message)
}

// outgoing returns the empty buffer in which to build a message for send.
func (p *port) outgoing() []byte { return p.buffers[receives*messageSize:][:0] }

// send copies message to the peer's queue before it returns, as the provider does with any that small.
func (p *port) send(message []byte) error {
	if p.canInject {
		return p.endpoint.Inject(message, p.peer)
	}
	_, err := p.endpoint.Post([]ofi.Op{{Kind: ofi.OpSend, Flags: ofi.Silent, Buffer: ofi.Registered(message, 0), Peer: p.peer}})
	return err
}
