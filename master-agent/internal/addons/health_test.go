package addons

import (
	"testing"

	"coven/master-agent/internal/kube"
	"coven/shared/catalog"
	"coven/shared/health"
	"coven/shared/ledger"
	"coven/shared/spec"
	"coven/templates/coredns"
	"coven/templates/kubeproxy"
)

func TestAnAddonIsAFaultOnlyWhenItDoesNotServe(t *testing.T) {
	type pods = kube.WorkloadState
	const late = 2 * refusalGrace
	for name, c := range map[string]struct {
		state addonState
		want  health.Severity
	}{
		"serving":                    {addonState{WorkloadState: pods{Wanted: 2, Available: 2}}, ""},
		"one replica starting":       {addonState{WorkloadState: pods{Wanted: 2, Available: 1}}, ""},
		"scaled to nothing":          {addonState{}, ""},
		"starting":                   {addonState{WorkloadState: pods{Wanted: 2}}, health.SeverityWaiting},
		"crashing":                   {addonState{WorkloadState: pods{Wanted: 2, Fault: "exits"}}, health.SeverityError},
		"one replica crashing":       {addonState{WorkloadState: pods{Wanted: 2, Available: 1, Fault: "exits"}}, health.SeverityWarning},
		"no pod network":             {addonState{WorkloadState: pods{Wanted: 2}, excused: true}, health.SeverityWarning},
		"just refused":               {addonState{WorkloadState: pods{Wanted: 2, Refusal: "no"}}, health.SeverityWaiting},
		"refused":                    {addonState{WorkloadState: pods{Wanted: 2, Refusal: "no"}, refusedFor: late}, health.SeverityBlocked},
		"starting on every node":     {addonState{WorkloadState: pods{Wanted: 3}, everyNode: true}, health.SeverityWaiting},
		"the nodes tell of that":     {addonState{WorkloadState: pods{Wanted: 3}, everyNode: true, probed: true}, ""},
		"no node has the image":      {addonState{WorkloadState: pods{Wanted: 3, Fault: "cannot pull", Unpulled: true}, everyNode: true}, health.SeverityWarning},
		"crashing on every node":     {addonState{WorkloadState: pods{Wanted: 3, Fault: "exits"}, everyNode: true}, health.SeverityError},
		"no node takes its pods":     {addonState{WorkloadState: pods{Idle: true}, everyNode: true}, health.SeverityWarning},
		"one node's pod refused":     {addonState{WorkloadState: pods{Wanted: 3, Available: 2, Refusal: "no"}, everyNode: true, refusedFor: late}, health.SeverityBlocked},
		"one node's pod is crashing": {addonState{WorkloadState: pods{Wanted: 3, Available: 2, Fault: "exits"}, everyNode: true}, health.SeverityWarning},
	} {
		if got, found := c.state.judge(); got.Severity != c.want || found != (c.want != "") {
			t.Errorf("%s: got %#v", name, got)
		}
	}
	if addonCode(coredns.Addon.Name) != health.DNSAddon || addonCode(kubeproxy.Addon.Name) != health.KubeProxyAddon ||
		health.Code(coredns.Addon.Health.Unchecked) != health.DNSOff || health.Code(kubeproxy.Addon.Health.Unchecked) != health.KubeProxyOff {
		t.Error("the nodes look for other codes than the leader reports")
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
