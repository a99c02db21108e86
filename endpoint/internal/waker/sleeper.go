package waker

// A Sleeper is a waker with a set of its own, for a goroutine that drives a link which no engine has yet.
type Sleeper struct {
	*Waker
	woken flag
}

type flag chan struct{}

func (f flag) Wake() { signal(f) }

// NewSleeper returns a sleeper that watches nothing.
func NewSleeper() (*Sleeper, error) {
	set, err := NewSet()
	if err != nil {
		return nil, err
	}
	woken := make(flag, 1)
	return &Sleeper{new(set.NewWaker(woken)), woken}, nil
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Wait returns once the waker has been woken since the last Wait.
func (s *Sleeper) Wait() { <-s.woken }

// Close ends its watches.
func (s *Sleeper) Close() { s.set.Close() }
