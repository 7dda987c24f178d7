// Package metrics shows a node to Prometheus. It reads the engine's own counts at each scrape, so a
// message costs it nothing, and the configuration bounds every label.
package metrics

import (
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/relay/relay/internal/auth"
	"github.com/relay/relay/internal/engine"
)

const maxScrapesAtOnce = 4

// Metrics hold what the engine does not know of its node. They outlive reloads.
type Metrics struct {
	syncs        prometheus.Histogram
	failures     *auth.Failures
	reloadFailed atomic.Bool
	certificates atomic.Pointer[map[string]time.Time]
}

// New returns metrics that share nothing with another node's, or with the program's.
func New(failures *auth.Failures) *Metrics {
	m := &Metrics{failures: failures, syncs: prometheus.NewHistogram(prometheus.HistogramOpts{
		Name:    "relay_journal_sync_duration_seconds",
		Help:    "How long the journal's syncs took.",
		Buckets: []float64{.0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 10},
	})}
	m.SetCertificates(nil)
	return m
}

// Synced notes one sync of the journal.
func (m *Metrics) Synced(took time.Duration) { m.syncs.Observe(took.Seconds()) }

// Reloaded notes how a reload of the configuration has ended.
func (m *Metrics) Reloaded(err error) { m.reloadFailed.Store(err != nil) }

// SetCertificates takes when each certificate that is in force expires, by the setting that names it.
func (m *Metrics) SetCertificates(expiries map[string]time.Time) { m.certificates.Store(&expiries) }

// Handler serves the metrics. A node that nobody scrapes never makes its registry. The two engines
// are one outside a cluster; in one, the label half tells them apart.
func (m *Metrics) Handler(front, home *engine.Engine) http.Handler {
	handler := sync.OnceValue(func() http.Handler {
		registry := prometheus.NewRegistry()
		if front == home {
			registry.MustRegister(collector{home})
		} else {
			prometheus.WrapRegistererWith(prometheus.Labels{"half": "front"}, registry).MustRegister(collector{front})
			prometheus.WrapRegistererWith(prometheus.Labels{"half": "home"}, registry).MustRegister(collector{home})
		}
		registry.MustRegister(settings{m}, m.syncs, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
		return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapesAtOnce})
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { handler().ServeHTTP(w, r) })
}
