// Package ring has a first-in, first-out queue that grows as needed and then allocates no more.
package ring

// Ring is a queue. The zero Ring is empty.
type Ring[T any] struct {
	items       []T // a power of two long
	head, count int
}

// Len returns the number of items.
func (r *Ring[T]) Len() int { return r.count }

// Push appends item.
func (r *Ring[T]) Push(item T) {
	if r.count == len(r.items) {
		r.grow()
	}
	r.items[(r.head+r.count)&(len(r.items)-1)] = item
	r.count++
}

func (r *Ring[T]) grow() {
	larger := make([]T, max(2*len(r.items), 4))
	n := copy(larger, r.items[r.head:])
	copy(larger[n:], r.items[:r.head])
	r.items, r.head = larger, 0
}

// At returns the item that is i from the oldest, for i below Len. It moves at the next Push.
func (r *Ring[T]) At(i int) *T { return &r.items[(r.head+i)&(len(r.items)-1)] }

// Pop removes the oldest item, which must exist, and returns it.
func (r *Ring[T]) Pop() T {
	var zero T
	item := r.items[r.head]
	r.items[r.head] = zero
	r.head = (r.head + 1) & (len(r.items) - 1)
	r.count--
	return item
}

// Shrink gives the memory of an empty ring back.
func (r *Ring[T]) Shrink() {
	if r.count == 0 {
		*r = Ring[T]{}
	}
}
