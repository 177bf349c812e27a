package master

import (
	"testing"

	"coven/shared/agent"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
)

func TestEveryActionHasAHandler(t *testing.T) {
	handlers := Role(&agent.Unit{Role: catalog.Master}).Actions
	for _, a := range catalog.ForRole(catalog.Master).Actions {
		// The shared server answers dump for every role.
		if (handlers[a.Name] == nil) != (a.Name == catalog.ActDump) {
			t.Errorf("%s has no handler", a.Name)
		}
		delete(handlers, a.Name)
	}
	for name := range handlers {
		t.Errorf("%s is not in the catalog", name)
	}
}

func TestDNSNodes(t *testing.T) {
	for _, c := range []struct {
		taints    string
		life      ledger.Removal
		unrelated bool
		want      int
	}{
		{want: 2},
		{taints: "gpu:PreferNoSchedule CriticalAddonsOnly:NoSchedule", want: 2},
		{taints: "gpu:NoSchedule", want: 1},
		{taints: "gpu:NoExecute", want: 1},
		{life: ledger.Leaving, want: 1},
		{unrelated: true, want: 1},
	} {
		l := ledger.Ledger{
			Spec: spec.Spec{Applications: map[string]spec.Application{
				"master": {Role: catalog.Master}, "worker": {Role: catalog.Worker, Options: spec.Options{catalog.OptTaints: c.taints}},
			}},
			Grants: []ledger.Grant{
				{Enrolment: ledger.Enrolment{Unit: "master/0"}, Role: catalog.Master},
				{Enrolment: ledger.Enrolment{Unit: "worker/0"}, Role: catalog.Worker, Removal: c.life},
			},
		}
		if !c.unrelated {
			l.Spec.Relations = []spec.Relation{{Endpoint: catalog.KubeControl, Provider: "master", Requirer: "worker"}}
		}
		if got := dnsNodes(l); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}
