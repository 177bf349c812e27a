package agent

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"coven/shared/health"
	"coven/shared/ledger"
	"coven/shared/relation"
)

type alone struct{}

func (alone) Reachable() []ledger.Unit { return nil }

func TestEveryConditionIsExportedWithoutItsText(t *testing.T) {
	l := settledLoop(t)
	record := l.unit.NewPass().Record
	record.Conditions = health.List{health.Blocked("twice", "hunter2"), health.Blocked("twice", "again"), health.Warning("twice", "milder")}
	for i := range maxConditions {
		record.Conditions = append(record.Conditions, health.Warning(health.Code(fmt.Sprint("code-", i)), "hunter2"))
	}
	l.publisher.report(record, relation.StatusOf(record.Conditions, ""))

	l.unit.Metrics.Register(conditionMetrics{l.unit, alone{}})
	answer := httptest.NewRecorder()
	promhttp.HandlerFor(l.unit.Metrics.registry, promhttp.HandlerOpts{}).ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for text, want := range map[string]int{
		"coven_condition{": maxConditions + 2,
		`coven_condition{code="twice",severity="blocked"} 1`: 1,
		`coven_condition{code="twice",severity="warning"} 1`: 1,
		`coven_unit_state{state="blocked"} 1`:                1,
		`coven_unit_state{state="active"} 0`:                 1,
		"hunter2":                                            0,
	} {
		if got := strings.Count(answer.Body.String(), text); got != want {
			t.Errorf("got %s %d times, want %d, in:\n%s", text, got, want, answer.Body)
		}
	}
}
