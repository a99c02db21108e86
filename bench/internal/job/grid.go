package job

import (
	"errors"
	"slices"
)

// A Grid is lists of values for the fields of a Spec. An empty list leaves its field as Base has it.
type Grid struct {
	Base       Spec
	Transports []string
	Ops        []Op
	APIs       []API
	Memories   []Memory
	Batches    []int
	Goroutines []int
	Sizes      []int
	Loads      []Load
	Conns      []int
	Rates      []int
}

// Specs returns every distinct combination, not yet resolved, and why each that is missing
// is unsuited. It fails on an invalid value, or if nothing is left.
func (g Grid) Specs() (specs []Spec, unsuited []error, err error) {
	all := []Spec{g.Base}
	all = vary(all, g.Loads, func(s *Spec) *Load { return &s.Load })
	all = vary(all, g.Conns, func(s *Spec) *int { return &s.Conns })
	all = vary(all, g.Rates, func(s *Spec) *int { return &s.Rate })
	all = vary(all, g.Transports, func(s *Spec) *string { return &s.Transport })
	all = vary(all, g.Ops, func(s *Spec) *Op { return &s.Op })
	all = vary(all, g.APIs, func(s *Spec) *API { return &s.API })
	all = vary(all, g.Memories, func(s *Spec) *Memory { return &s.Memory })
	all = vary(all, g.Batches, func(s *Spec) *int { return &s.Batch })
	all = vary(all, g.Goroutines, func(s *Spec) *int { return &s.Goroutines })
	all = vary(all, g.Sizes, func(s *Spec) *int { return &s.Size })
	seen := map[Spec]bool{}
	for _, s := range all {
		resolved, err := s.Resolve()
		switch {
		case seen[resolved]:
		case errors.Is(err, ErrUnsuited):
			unsuited = append(unsuited, err)
		case err != nil:
			return nil, nil, err
		default:
			specs = append(specs, s)
		}
		seen[resolved] = true
	}
	if len(specs) == 0 {
		return nil, nil, unsuited[0]
	}
	return specs, unsuited, nil
}

func vary[T any](specs []Spec, values []T, field func(*Spec) *T) []Spec {
	if len(values) == 0 {
		return specs
	}
	var varied []Spec
	for _, s := range specs {
		for _, *field(&s) = range values {
			varied = append(varied, s)
		}
	}
	return varied
}

// Or returns values, or if there are none the defaults.
func Or[T any](values []T, defaults ...T) []T {
	if len(values) == 0 {
		return slices.Clone(defaults)
	}
	return values
}
