package session

import (
	"math/bits"
	"sync"

	"github.com/weft/weft/endpoint/internal/wire"
)

// A message has arrived before its receiver.
type message struct {
	inClass, inBucket node[message]
	tag               uint64
	size              int
	data              []byte // what is unread; nil while it is only on offer
	storage           []byte
	offer             uint64 // its id, if it came as an offer
	claim             *op    // is pulling it
}

// onOffer reports whether the bytes are still with the sender.
func (m *message) onOffer() bool { return m.offer != 0 && m.data == nil }

const minStorageBits = 4

// spare holds messages by the size of their storage, a power of two.
var spare [22 - minStorageBits]sync.Pool

func sizeClass(size int) int {
	return bits.Len(uint(max(size, 1<<minStorageBits)-1)) - minStorageBits
}

// newMessage returns a message with size bytes of data, at most eagerSize.
func newMessage(size int) *message {
	class := sizeClass(size)
	m, _ := spare[class].Get().(*message)
	if m == nil {
		m = &message{storage: make([]byte, 1<<(class+minStorageBits))}
	}
	m.size, m.data = size, m.storage[:size]
	return m
}

func (m *message) recycle() {
	*m = message{storage: m.storage}
	spare[sizeClass(len(m.storage))].Put(m)
}

const tagBucketBits = 8

// An inbox holds messages in order of arrival. Tagged ones are also hashed, so that
// looking for one tag stays quick among many.
type inbox struct {
	classes [wire.Stream + 1]list[message]
	buckets *[1 << tagBucketBits]list[message]
}

func (in *inbox) bucket(tag uint64) *list[message] {
	return &in.buckets[tag*0x9e3779b97f4a7c15>>(64-tagBucketBits)]
}

func (in *inbox) add(class wire.Kind, m *message) {
	in.classes[class].pushBack(&m.inClass, m)
	if class == wire.Tagged {
		if in.buckets == nil {
			in.buckets = new([1 << tagBucketBits]list[message])
		}
		in.bucket(m.tag).pushBack(&m.inBucket, m)
	}
}

func (m *message) unlink() {
	m.inClass.unlink()
	m.inBucket.unlink()
}

func (in *inbox) clear() {
	for class := range in.classes {
		for m := range in.classes[class].each {
			m.unlink()
		}
	}
}

func matches(tag, want, ignore uint64) bool { return (tag^want)&^ignore == 0 }

// find returns the oldest message that matches and that no receiver is pulling.
func (in *inbox) find(class wire.Kind, tag, ignore uint64) *message {
	n := in.classes[class].head
	if n != nil && class == wire.Tagged && ignore == 0 {
		n = in.bucket(tag).head
	}
	for ; n != nil; n = n.next {
		if m := n.value; matches(m.tag, tag, ignore) && (m.claim == nil || m.claim.fetching()) {
			return m
		}
	}
	return nil
}
