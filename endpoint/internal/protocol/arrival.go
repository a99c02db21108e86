package protocol

import (
	"github.com/weft/weft/endpoint/internal/bulk"
	"github.com/weft/weft/endpoint/internal/driver"
	"github.com/weft/weft/endpoint/internal/wire"
)

// An arrival is a message between its Begin and its last More, or a part of the stream that comes as a
// tail. It lands in the buffer of a receive that was waiting for it, or else in a message for the inbox.
type arrival struct {
	class        wire.Kind
	tag          uint64
	size, filled int // size is zero between messages
	op           *Op
	message      *message
}

// taker returns the receive that a new message can be written to directly, if any.
func (c *Conn) taker(class wire.Kind, tag uint64, size int) *Op {
	o := c.waiting[class].find(tag)
	if o == nil || size > o.dst.Len() || o.dst.OnGPU() || class == wire.Tagged && len(c.unwanted) > 0 && c.unwanted[tag] > 0 {
		return nil
	}
	return o
}

func (c *Conn) onMessage(r *wire.Record, tag uint64) error {
	if r.Tail {
		if err := c.onBegin(uint64(r.Kind), tag, uint64(r.Size)); err != nil {
			return err
		}
		return c.onMore(r)
	}
	if r.Kind == wire.Stream && r.Size == 0 {
		return violation("an empty part of the stream")
	}
	if err := c.charge(r.Size); err != nil {
		return err
	}
	if r.Void {
		c.refund(r.Size)
	} else if o := c.taker(r.Kind, tag, r.Size); o != nil {
		c.delivered(o, tag, copy(o.dst.Bytes(), r.Payload))
	} else {
		m := newMessage(r.Size)
		m.class, m.tag = r.Kind, tag
		copy(m.data, r.Payload)
		c.store(m)
	}
	return nil
}

func (c *Conn) delivered(o *Op, tag uint64, size int) {
	o.size, o.got = size, tag
	c.refund(size)
	c.finish(o)
}

// classOf checks a class and a tag that came as arguments.
func classOf(class, tag uint64) (wire.Kind, error) {
	if class < uint64(wire.Untagged) || class > uint64(wire.Stream) || tag != 0 && class != uint64(wire.Tagged) {
		return 0, violation("a message of class %d with tag %d", class, tag)
	}
	return wire.Kind(class), nil
}

func (c *Conn) onBegin(rawClass, tag, rawSize uint64) error {
	class, err := classOf(rawClass, tag)
	if err != nil {
		return err
	}
	if rawSize == 0 || rawSize > eagerSize {
		return violation("an eager message of %d bytes", rawSize)
	}
	size := int(rawSize)
	if err := c.charge(size); err != nil {
		return err
	}
	c.arrival = arrival{class: class, tag: tag, size: size}
	if o := c.taker(class, tag, size); o != nil {
		c.waiting[class].remove(o)
		o.pending++
		c.arrival.op = o
	} else {
		c.arrival.message = newMessage(size)
	}
	return nil
}

func (c *Conn) onMore(r *wire.Record) error {
	a := &c.arrival
	if r.Size == 0 || r.Size > a.size-a.filled {
		return violation("%d bytes more of a message that lacks %d", r.Size, a.size-a.filled)
	}
	if r.Void {
		return c.onAbort()
	}
	var dst driver.Buffer
	if a.op != nil {
		dst = a.op.dst
	} else {
		dst = driver.Host(a.message.data, nil)
	}
	c.land(r, dst.Slice(a.filled, r.Size), landing{kind: wire.More, size: r.Size})
	return nil
}

func (c *Conn) moreLanded(size int) {
	a := &c.arrival
	if a.filled += size; a.filled < a.size {
		if o := a.op; o != nil && o.stopCause != nil && c.divertArrival() {
			c.advance(o)
		}
		return
	}
	whole := *a
	*a = arrival{}
	if whole.op != nil {
		c.delivered(whole.op, whole.tag, whole.size)
	} else {
		whole.message.class, whole.message.tag = whole.class, whole.tag
		c.store(whole.message)
	}
}

// divertArrival frees the buffer of a receive that was stopped, and keeps its message for
// the next. It reports false while a link that cannot move a tail is writing to that buffer.
func (c *Conn) divertArrival() bool {
	landing := 0
	if c.tail.kind == wire.More {
		if landing = c.tail.size; c.reclaimer == nil {
			return false
		}
	}
	a := &c.arrival
	a.message = newMessage(a.size)
	bulk.Copy(a.message.data, a.op.dst.Bytes()[:a.filled+landing])
	if landing > 0 {
		c.moveTail(driver.Host(a.message.data[a.filled:][:landing], nil))
	}
	a.op.pending--
	a.op = nil
	return true
}

func (c *Conn) onAbort() error {
	a := c.arrival
	if a.size == 0 {
		return violation("it aborted a message that it had not begun")
	}
	c.arrival = arrival{}
	c.refund(a.size)
	if a.op != nil {
		c.release(a.op)
	} else {
		a.message.recycle()
	}
	return nil
}
