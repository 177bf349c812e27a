package wait

import (
	"strings"
	"testing"

	"coven/cli/model"
	"coven/shared/health"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/test/models"
)

func TestJudge(t *testing.T) {
	const unit = "worker/1"
	in := func(state relation.State) func(*model.Observation) {
		return func(o *model.Observation) {
			r := o.View.Records[unit]
			r.Status = relation.Status{State: state, Phase: "preflight", Message: "why"}
			o.View.Records[unit] = r
		}
	}
	has := func(conditions ...health.Condition) func(*model.Observation) {
		return func(o *model.Observation) {
			o.View.Records[unit] = relation.Record{Status: relation.StatusOf(conditions, ""), Conditions: conditions}
		}
	}
	for name, c := range map[string]struct {
		goal             Goal
		change           func(*model.Observation)
		text             string
		reached, givesUp bool
	}{
		"active":                            {change: func(*model.Observation) {}, text: "active", reached: true},
		"behind":                            {change: func(o *model.Observation) { o.View.Spec.Revision = 2 }, text: "waiting for revision 2"},
		"waiting":                           {change: in(relation.Waiting), text: "waiting in phase preflight: why"},
		"blocked":                           {change: in(relation.Blocked), text: "blocked in phase preflight: why", givesUp: true},
		"failing":                           {change: in(relation.Error), text: "error in phase", givesUp: true},
		"healing":                           {change: has(health.Blocked("ceph-down", "Ceph is away").Healing()), text: "Ceph is away"},
		"blocked behind a fault that heals": {change: has(health.Failed("dns-down", "no DNS").Healing(), health.Blocked("route", "in the way")), text: "also: in the way", givesUp: true},
		"failing for what it waits for":     {change: has(health.Failed("addons", "cannot apply").Because("quorum"), health.Waiting("quorum", "no quorum")), text: "waiting: no quorum"},
		"never heard":                       {change: func(o *model.Observation) { delete(o.View.Records, unit) }, text: "first word", givesUp: true},
		"lost":                              {change: func(o *model.Observation) { o.Reachable = nil }, text: "lost", givesUp: true},
		"stopped":                           {change: func(o *model.Observation) { o.Machines[2].Running = false }, text: "coven -m prod machine start worker/1", givesUp: true},
		"leaving":                           {change: func(o *model.Observation) { o.View.Grants[3].Removal = ledger.Leaving }, text: "leaving"},
		"blocked for another cause":         {goal: Goal{Unrelated: true}, change: in(relation.Blocked), text: "blocked"},
		"unrelated": {goal: Goal{Unrelated: true}, text: "blocked", reached: true, change: func(o *model.Observation) {
			o.View.Records[unit] = relation.Record{Status: relation.Status{State: relation.Blocked, Message: "no kube-control relation"}, Conditions: health.List{health.Blocked(health.Unrelated, "no relation")}}
		}},
		"still related": {goal: Goal{Unrelated: true}, change: func(*model.Observation) {}, text: "active"},
	} {
		o := models.Deployed(t)
		c.change(&o)
		g, _ := o.View.Grant(unit)
		if got := c.goal.assess(o, g); got.reached != c.reached || (got.tolerance > 0) != c.givesUp || !strings.Contains(got.text, c.text) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
