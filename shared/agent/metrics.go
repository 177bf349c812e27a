package agent

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/health"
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
	// conditions are all of the unit's. Its record has room for only the worst.
	conditions atomic.Pointer[health.List]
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

// Register adds a component's own metrics.
func (m *Metrics) Register(c prometheus.Collector) { m.registry.MustRegister(c) }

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
		for _, unit := range pool.Reachable() {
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

// conditionMetrics exports a unit's state, and the codes of its conditions and of its application's.
type conditionMetrics struct {
	unit *Unit
	pool membership
}

var (
	unitState     = prometheus.NewDesc("coven_unit_state", "1 for the state that the unit is in, and 0 for the others.", []string{"state"}, nil)
	unitCondition = prometheus.NewDesc("coven_condition", "1 for each condition that the unit has.", []string{"code", "severity"}, nil)
	appCondition  = prometheus.NewDesc("coven_application_condition",
		"1 for each condition of the unit's application, as this unit sees it.", []string{"code", "severity"}, nil)
)

func (conditionMetrics) Describe(out chan<- *prometheus.Desc) {
	out <- unitState
	out <- unitCondition
	out <- appCondition
}

func (m conditionMetrics) Collect(out chan<- prometheus.Metric) {
	export := func(desc *prometheus.Desc, conditions health.List) {
		for _, c := range distinct(conditions) {
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, 1, string(c.Code), string(c.Severity))
		}
	}
	current := m.unit.own().Status.State
	for _, state := range []relation.State{relation.Error, relation.Blocked, relation.Maintenance, relation.Waiting, relation.Active} {
		value := 0.0
		if state == current {
			value = 1
		}
		out <- prometheus.MustNewConstMetric(unitState, prometheus.GaugeValue, value, string(state))
	}
	alive := m.pool.Reachable()
	lost := func(unit ledger.Unit) bool { return !slices.Contains(alive, unit) }
	export(unitCondition, *cmp.Or(m.unit.Metrics.conditions.Load(), new(health.List)))
	export(appCondition, m.unit.Replica.View().ApplicationHealth(m.unit.Name.App(), lost))
}

// distinct keeps the first condition of each code and severity.
func distinct(conditions health.List) (first health.List) {
	for _, c := range conditions {
		if !slices.ContainsFunc(first, func(seen health.Condition) bool { return seen.Code == c.Code && seen.Severity == c.Severity }) {
			first = append(first, c)
		}
	}
	return first
}

// writeHealth answers /healthz with the unit's state, and then a line for each fault and warning.
func writeHealth(w http.ResponseWriter, r relation.Record) {
	if r.Status.State != relation.Active {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	fmt.Fprintln(w, r.Status.State)
	for _, c := range distinct(r.Health()) {
		if c.Severity != health.SeverityInfo {
			fmt.Fprintln(w, c.Code, c.Severity)
		}
	}
}
