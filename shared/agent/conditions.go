package agent

import (
	"fmt"
	"net/http"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"coven/shared/health"
	"coven/shared/ledger"
	"coven/shared/relation"
)

// conditionMetrics exports the codes of a unit's conditions, and of its application's.
type conditionMetrics struct {
	unit *Unit
	pool membership
}

var (
	unitCondition = prometheus.NewDesc("coven_condition", "1 for each condition that the unit has.", []string{"code", "severity"}, nil)
	appCondition  = prometheus.NewDesc("coven_application_condition",
		"1 for each condition of the unit's application, as this unit sees it.", []string{"code", "severity"}, nil)
)

func (conditionMetrics) Describe(out chan<- *prometheus.Desc) {
	out <- unitCondition
	out <- appCondition
}

func (m conditionMetrics) Collect(out chan<- prometheus.Metric) {
	export := func(desc *prometheus.Desc, conditions health.List) {
		for _, c := range distinct(conditions) {
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, 1, string(c.Code), string(c.Severity))
		}
	}
	alive := m.pool.Alive()
	lost := func(unit ledger.Unit) bool { return !slices.Contains(alive, unit) }
	export(unitCondition, m.unit.own().Health())
	export(appCondition, m.unit.Replica.View().ApplicationHealth(m.unit.Name.App(), lost))
}

// distinct keeps the first condition of each code.
func distinct(conditions health.List) (first health.List) {
	for _, c := range conditions {
		if !first.Has(c.Code) {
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
