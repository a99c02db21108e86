package session

// A list links values through a node inside each, and so never allocates.
// The zero list is empty.
type list[T any] struct{ head, tail *node[T] }

type node[T any] struct {
	next, prev *node[T]
	list       *list[T]
	value      *T
}

func (l *list[T]) empty() bool { return l.head == nil }

func (l *list[T]) first() *T { return l.head.get() }

func (l *list[T]) pushBack(n *node[T], value *T) { l.insert(n, value, l.tail, nil) }

func (l *list[T]) pushFront(n *node[T], value *T) { l.insert(n, value, nil, l.head) }

func (l *list[T]) insert(n *node[T], value *T, prev, next *node[T]) {
	*n = node[T]{next, prev, l, value}
	if prev == nil {
		l.head = n
	} else {
		prev.next = n
	}
	if next == nil {
		l.tail = n
	} else {
		next.prev = n
	}
}

func (n *node[T]) get() *T {
	if n == nil {
		return nil
	}
	return n.value
}

func (n *node[T]) linked() bool { return n.list != nil }

// unlink takes n out of its list, if it is in one.
func (n *node[T]) unlink() {
	if n.list == nil {
		return
	}
	if n.prev == nil {
		n.list.head = n.next
	} else {
		n.prev.next = n.next
	}
	if n.next == nil {
		n.list.tail = n.prev
	} else {
		n.next.prev = n.prev
	}
	*n = node[T]{}
}

// each visits the values in order. The body may unlink the one that it is given, and no other.
func (l *list[T]) each(yield func(*T) bool) {
	for n := l.head; n != nil; {
		next := n.next
		if !yield(n.value) {
			return
		}
		n = next
	}
}
