package metrics_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/endpoint/metrics"
	"github.com/weft/weft/mr"
)

func ExampleNewCollector() {
	ep, err := endpoint.Open(endpoint.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = ep.Close() }()
	if _, err := ep.Register(make([]byte, 4096), mr.RemoteRead); err != nil {
		log.Fatal(err)
	}

	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector(ep, "storage"))
	handler := promhttp.HandlerFor(registry, promhttp.HandlerOpts{}) // serve this at /metrics

	page := httptest.NewRecorder()
	handler.ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(page.Body.String()) {
		if strings.HasPrefix(line, "weft_region") {
			fmt.Print(line)
		}
	}
	// Output:
	// weft_region_bytes{endpoint="storage"} 4096
	// weft_regions{endpoint="storage"} 1
}
