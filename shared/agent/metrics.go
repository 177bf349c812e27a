package agent

import (
	"context"
	"net/http"
	"net/netip"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
)

// Metrics are an agent's Prometheus metrics.
type Metrics struct {
	registry *prometheus.Registry
	phases   *prometheus.HistogramVec
	errors   *prometheus.CounterVec
	changes  *prometheus.CounterVec
	refusals *prometheus.CounterVec
	expiry   *prometheus.GaugeVec
}

func newMetrics() *Metrics {
	r := prometheus.NewRegistry()
	add := promauto.With(r)
	counter := func(name, help, label string) *prometheus.CounterVec {
		return add.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{label})
	}
	return &Metrics{
		registry: r,
		phases: add.NewHistogramVec(prometheus.HistogramOpts{
			Name: "coven_phase_duration_seconds", Help: "Time that a run of a phase took.",
			Buckets: prometheus.ExponentialBuckets(0.001, 5, 8),
		}, []string{"phase"}),
		errors:   counter("coven_reconcile_errors_total", "Runs of a phase that ended in error or blocked.", "phase"),
		changes:  counter("coven_changes_total", "Changes that a phase made, repairs included.", "phase"),
		refusals: counter("coven_api_refusals_total", "Calls that the agent refused or could not answer.", "code"),
		expiry: add.NewGaugeVec(prometheus.GaugeOpts{
			Name: "coven_certificate_expiry_timestamp_seconds", Help: "When a certificate of this unit expires.",
		}, []string{"certificate"}),
	}
}

func (m *Metrics) observe(name string, took time.Duration, err error) {
	m.phases.WithLabelValues(name).Observe(took.Seconds())
	errors := m.errors.WithLabelValues(name)
	if state := phase.StateOf(err); state == relation.Error || state == relation.Blocked {
		errors.Inc()
	}
}

// Expires records when a certificate expires.
func (m *Metrics) Expires(certificate string, at time.Time) {
	m.expiry.WithLabelValues(certificate).Set(float64(at.Unix()))
}

// serveMetrics does not authenticate its callers, so it serves only numbers,
// the unit's state and the codes of its conditions.
func (u *Unit) serveMetrics(ctx context.Context, self ledger.Grant, pool membership) error {
	r := u.Metrics.registry
	r.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), conditionMetrics{u, pool})
	gauge := func(name, help string, labels prometheus.Labels, value func() int) {
		promauto.With(r).NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help, ConstLabels: labels},
			func() float64 { return float64(value()) })
	}
	alivePeers := func() (n int) {
		l := u.Replica.Ledger()
		for _, unit := range pool.Alive() {
			if _, granted := l.Grant(unit); granted && unit != u.Name {
				n++
			}
		}
		return n
	}
	const peersHelp = "Other units of the model, by whether they answer gossip."
	gauge("coven_peers", peersHelp, prometheus.Labels{"state": "alive"}, alivePeers)
	gauge("coven_peers", peersHelp, prometheus.Labels{"state": "lost"}, func() int { return len(u.Replica.Ledger().Grants) - 1 - alivePeers() })
	gauge("coven_applied_revision", "The last spec that the unit carried out in full.", nil, func() int { return int(u.own().Applied.Revision) })

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(r, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { writeHealth(w, u.own()) })
	return serveHTTP(ctx, u.Log, netip.AddrPortFrom(self.Address, catalog.ForRole(u.Role).Ports.Metrics), nil, mux)
}
