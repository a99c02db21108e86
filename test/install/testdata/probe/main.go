// Probe prints how each part of weft that needs a C library fails.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/ofi"
	"github.com/weft/weft/verbs"
)

type outcome struct {
	Text                string
	Unsupported, NoPath bool
}

func of[T any](_ T, err error) outcome {
	return outcome{fmt.Sprint(err), errors.Is(err, errors.ErrUnsupported), errors.Is(err, endpoint.ErrNoPath)}
}

func main() {
	outcomes := map[string]outcome{
		"package ofi":   of(ofi.Discover(ofi.Query{})),
		"package verbs": of(verbs.Devices()),
		"RequireRDMA":   of(endpoint.Open(endpoint.Config{RequireRDMA: true})),
	}
	for _, name := range []string{"ofi/tcp", "ofi/verbs", "verbs"} {
		outcomes[name] = of(endpoint.Open(endpoint.Config{Transports: []string{name}}))
	}
	if err := json.NewEncoder(os.Stdout).Encode(outcomes); err != nil {
		log.Fatal(err)
	}
}
