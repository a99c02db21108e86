package workload

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/weft/weft/bench/internal/job"
	"github.com/weft/weft/bench/internal/meter"
	"github.com/weft/weft/endpoint"
)

const (
	protocol     = "weftbench/1"
	maxControl   = 4096 // bytes in a request, an offer or a report
	setupTimeout = 30 * time.Second
)

// A request asks the server to take part in a job.
type request struct {
	Protocol string   `json:"protocol"`
	Spec     job.Spec `json:"spec"`
	OFIName  []byte   `json:"ofi_name,omitempty"`
}

// An offer answers a request.
type offer struct {
	Refusal string `json:"refusal,omitempty"`
	Memlock bool   `json:"memlock,omitempty"` // the refusal is for the locked-memory limit

	Target []byte `json:"target,omitempty"` // an mr.Remote for the job's operations
	Bulk   []byte `json:"bulk,omitempty"`   // and one for the Puts beside them
	Stream string `json:"stream,omitempty"` // a port on the same host, or the path of a Unix socket

	OFIName []byte `json:"ofi_name,omitempty"`
	OFIAddr uint64 `json:"ofi_addr,omitempty"`
	OFIKey  uint64 `json:"ofi_key,omitempty"`
}

// A report follows each phase.
type report struct {
	Used     meter.Usage `json:"used"`
	Received ledger      `json:"received"`
	Word     uint64      `json:"word"` // the sum of the words that atomics act on
	Mismatch string      `json:"mismatch,omitempty"`
}

// A ledger sums up messages whatever their order: with Check on each, it finds one lost, doubled or replaced.
type ledger struct {
	Count uint64 `json:"count"`
	Seeds uint64 `json:"seeds"`
}

func (l *ledger) add(other ledger) { l.Count, l.Seeds = l.Count+other.Count, l.Seeds+other.Seeds }

// parseRequest returns a request whose Spec is resolved, and so within every limit.
func parseRequest(data []byte) (r request, err error) {
	if json.Unmarshal(data, &r) != nil || r.Protocol != protocol {
		return r, errors.New("the request is not " + protocol + "; run the same version of weftbench at both ends")
	}
	if r.Spec.Mode == job.Fleet {
		return r, errors.New("a fleet has a server of its own")
	}
	r.Spec, err = r.Spec.Resolve()
	return r, err
}

func tell[T request | offer | report](ctx context.Context, conn *endpoint.Conn, message T) error {
	data, err := json.Marshal(message)
	if err != nil {
		return err
	}
	return conn.Send(ctx, data)
}

func hearBytes(ctx context.Context, conn *endpoint.Conn) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, setupTimeout)
	defer cancel()
	data := make([]byte, maxControl)
	n, err := conn.Recv(ctx, data)
	if err != nil {
		return nil, err
	}
	return data[:n], nil
}

func hear[T offer | report](ctx context.Context, conn *endpoint.Conn) (message T, err error) {
	data, err := hearBytes(ctx, conn)
	if err == nil {
		err = json.Unmarshal(data, &message)
	}
	if err != nil {
		err = fmt.Errorf("no answer from %s; is it weftbench serve? %w", conn.RemoteAddr(), err)
	}
	return message, err
}

// payloadSize is the length of the messages on a job's link. Other jobs than
// those of messages send only empty ones, which ask for Puts to be checked.
func payloadSize(s job.Spec) int {
	if s.Op.IsMessage() {
		return s.Size
	}
	return 0
}

// markerSize is the length of the message that ends a phase.
func markerSize(s job.Spec) int {
	if payloadSize(s) == 0 {
		return 1
	}
	return 0
}
