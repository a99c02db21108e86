package oficard

import (
	"net"
	"sync"

	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/internal/unwind"
	"github.com/weft/weft/mr"
	"github.com/weft/weft/ofi"
)

// A card is a domain with one of its addresses. It is opened when it is first chosen.
type card struct {
	info     driver.Info
	offer    *ofi.Info
	traits   traits
	source   ofi.Address   // its address with any free port; nil if it is not on IP
	link     net.Interface // that has the address, if it is on IP
	settings driver.Fabric

	opening   sync.Mutex
	closed    bool
	resources unwind.Stack
	fabric    *ofi.Fabric
	domain    *ofi.Domain
}

func (c *card) open() (err error) {
	c.opening.Lock()
	defer c.opening.Unlock()
	if c.closed {
		return net.ErrClosed
	}
	if c.domain != nil {
		return nil
	}
	defer c.resources.CloseIf(&err)
	if c.fabric, err = ofi.OpenFabric(c.offer); c.resources.Keep(c.fabric, err) != nil {
		return err
	}
	c.domain, err = c.fabric.OpenDomain(ofi.DomainConfig{})
	return c.resources.Keep(c.domain, err)
}

func (c *card) close() error {
	c.opening.Lock()
	defer c.opening.Unlock()
	c.closed = true
	return c.resources.Close()
}

func (c *card) Info() driver.Info { return c.info }

func (c *card) Registrar() mr.Registrar {
	if c.offer.MRMode.Has(ofi.MREndpoint) {
		return nil
	}
	return c.domain
}
