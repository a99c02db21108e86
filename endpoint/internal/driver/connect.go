package driver

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"

	"github.com/weft/weft/endpoint/internal/waker"
)

// Derive returns a secret for one purpose, which reveals nothing about s.
func (s Secret) Derive(purpose string) Secret {
	return sha256.Sum256(append(s[:], purpose...))
}

// Matches compares in constant time.
func (s Secret) Matches(claim []byte) bool { return subtle.ConstantTimeCompare(s[:], claim) == 1 }

// Connect connects half and proves, with a frame in each direction, that the link
// works and that its other end knows the handshake's secret.
func Connect(ctx context.Context, half Pending, peer []byte, setup Setup) (Link, error) {
	link, err := half.Connect(ctx, peer)
	if err != nil {
		return nil, err
	}
	if err := prove(ctx, link, setup); err != nil {
		return nil, errors.Join(err, link.Close())
	}
	return link, nil
}

func prove(ctx context.Context, link Link, setup Setup) error {
	sleeper, err := waker.NewSleeper()
	if err != nil {
		return err
	}
	defer sleeper.Close()
	defer context.AfterFunc(ctx, sleeper.Wake)()
	defer link.Rest()

	mine, theirs := setup.Secret.Derive("listener's proof"), setup.Secret.Derive("dialer's proof")
	if setup.Dialer {
		mine, theirs = theirs, mine
	}
	var heard, said bool
	for {
		status := link.Poll()
		if frame := link.Next(); frame != nil && !heard {
			if !theirs.Matches(frame) {
				return errors.New("the data channel's other end does not know the handshake's secret")
			}
			link.Release(Buffer{})
			heard = true
		}
		if !said && (heard || setup.Dialer) { // iWARP lets only the connecting side send first
			if room := link.Reserve(len(mine)); room != nil {
				link.Commit(copy(room, mine[:]), Buffer{})
				said = true
			}
		}
		switch flushed := link.Flush(); {
		case heard && said && flushed:
			return nil
		case status.Err != nil:
			return status.Err
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case link.Arm(sleeper.Waker):
			sleeper.Wait()
		}
	}
}
