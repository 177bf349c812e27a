package status

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"coven/cli/model"
	"coven/shared/health"
	"coven/shared/ledger"
	"coven/shared/relation"
)

// Scripts written for Juju read these keys.
func TestJSONHasJujusShape(t *testing.T) {
	data, err := json.MarshalIndent(New(healthy(t, "master/0", "worker/0"), now), "", "  ")
	if err != nil {
		t.Fatal(err)
	}
	golden(t, "status.json", string(data)+"\n")
}

func TestTabular(t *testing.T) {
	o := healthy(t, "master/0", "worker/2", "worker/10", "worker/11")
	say(&o, "worker/2", relation.Status{State: relation.Maintenance, Phase: "images", Message: "importing"}, "the disk is nearly full")
	say(&o, "worker/10", relation.Status{State: relation.Blocked, Phase: "preflight", Message: "port\t10250 is\nin use"})
	say(&o, "worker/11", relation.Status{State: relation.Active}, "a lost unit's warning is stale")
	o.Machines[3].Running = false
	var out strings.Builder
	if err := New(o, now).Tabular(&out, true); err != nil {
		t.Fatal(err)
	}
	golden(t, "status.txt", out.String())
}

func TestUnitsInTrouble(t *testing.T) {
	const worker = "worker/0"
	leave := func(o *model.Observation) { o.View.Grants[1].Removal = ledger.Leaving }
	for name, c := range map[string]struct {
		change                         func(*model.Observation)
		workload, agent, life, message string
	}{
		"never heard": {func(o *model.Observation) { delete(o.View.Records, worker) }, "waiting", "allocating", "", "first word"},
		"silent":      {func(o *model.Observation) { o.Reachable = o.Reachable[:1] }, "unknown", "lost", "", "it was last active"},
		"stopped":     {func(o *model.Observation) { o.Machines[1].Running = false }, "unknown", "lost", "", "coven -m prod machine start worker/0"},
		"leaving": {func(o *model.Observation) {
			leave(o)
			o.View.Records["master/0"].Peers.Departures = []relation.Progress{{Unit: worker, Message: "draining"}}
		}, "maintenance", "idle", "dying", "leaving: draining"},
		"leaving with no leader": {func(o *model.Observation) {
			leave(o)
			o.Reachable = o.Reachable[1:]
		}, "maintenance", "idle", "dying", "elect a leader"},
	} {
		o := healthy(t, "master/0", worker)
		c.change(&o)
		u := New(o, now).Applications["worker"].Units[worker]
		if u.Workload.Current != c.workload || u.Agent.Current != c.agent || u.Agent.Life != c.life || !strings.Contains(u.Workload.Message, c.message) {
			t.Errorf("%s: got %+v", name, u)
		}
	}
}

func TestOnlyTwoMastersGetAWarning(t *testing.T) {
	warned := func(o model.Observation) bool {
		return slices.ContainsFunc(New(o, now).Warnings, func(w string) bool { return strings.Contains(w, "two masters tolerate no failure") })
	}
	masters := []ledger.Unit{"master/0", "master/1", "master/2"}
	for n := 1; n <= len(masters); n++ {
		if got := warned(healthy(t, masters[:n]...)); got != (n == 2) {
			t.Errorf("with %d masters, warned is %t", n, got)
		}
	}
	o := healthy(t, masters...)
	if o.View.Grants[2].Removal = ledger.Leaving; !warned(o) {
		t.Error("a master that is leaving counts as a third")
	}
}

func TestAnApplicationTellsOfLostUnitsAndOfItsQuorum(t *testing.T) {
	masters := []ledger.Unit{"master/0", "master/1", "master/2", "master/3", "master/4"}
	for _, c := range []struct {
		units, lost  int
		state, codes string
	}{
		{1, 0, "active", "[lone-master]"},
		{2, 0, "active", "[quorum-at-risk]"},
		{3, 0, "active", "[]"},
		{3, 1, "waiting", "[unit-lost quorum-at-risk]"},
		{3, 2, "waiting", "[unit-lost]"},
		{5, 1, "waiting", "[unit-lost]"},
		{5, 2, "waiting", "[unit-lost quorum-at-risk]"},
	} {
		o := healthy(t, masters[:c.units]...)
		o.Reachable = o.Reachable[:c.units-c.lost]
		app := New(o, now).Applications["master"]
		var codes []health.Code
		for _, condition := range app.Conditions {
			if codes = append(codes, condition.Code); !strings.Contains(app.Status.Message, condition.Cause) {
				t.Errorf("%q hides %q", app.Status.Message, condition.Cause)
			}
		}
		if app.Status.Current != c.state || fmt.Sprint(codes) != c.codes {
			t.Errorf("with %d of %d lost: got %s and %v", c.lost, c.units, app.Status.Current, codes)
		}
	}
}

func TestAMasterThatAnswersButIsNotHealthyPutsTheQuorumAtRisk(t *testing.T) {
	o := healthy(t, "master/0", "master/1", "master/2")
	r := o.View.Records["master/2"]
	r.Rollout = &relation.RolloutBag{Healthy: false}
	o.View.Records["master/2"] = r
	if got := New(o, now).Applications["master"].Conditions; !got.Has("quorum-at-risk") {
		t.Errorf("got %v", got)
	}
}

func TestAModelThatDoesNotAnswer(t *testing.T) {
	o := healthy(t, "master/0")
	o.Reachable = nil
	r := New(o, now)
	if r.Model.Status.Current != "unavailable" || r.Applications["master"].Units["master/0"].Leader {
		t.Errorf("got %+v", r)
	}
}

func TestShow(t *testing.T) {
	o := healthy(t, "master/0", "worker/0", "worker/1")
	delete(o.View.Records, "worker/1")
	data, err := yaml.Marshal(map[string]Details{"master/0": Show(o, o.View.Grants[0]), "worker/0": Show(o, o.View.Grants[1])})
	if err != nil {
		t.Fatal(err)
	}
	golden(t, "show-unit.yaml", string(data))

	o.View.Spec.Relations = nil
	if got := Show(o, o.View.Grants[1]).Relations; len(got) != 1 || got[0].Endpoint != "cni" {
		t.Errorf("an unrelated worker shows %+v", got)
	}
}
