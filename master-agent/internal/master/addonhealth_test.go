package master

import (
	"testing"

	"coven/master-agent/internal/kube"
	"coven/shared/health"
)

func TestAnAddonIsAFaultOnlyWhenItDoesNotServe(t *testing.T) {
	type pods = kube.WorkloadState
	const late = 2 * refusalPatience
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
		"one node's pod refused":     {addonState{WorkloadState: pods{Wanted: 3, Available: 2, Refusal: "no"}, everyNode: true, refusedFor: late}, health.SeverityBlocked},
		"one node's pod is crashing": {addonState{WorkloadState: pods{Wanted: 3, Available: 2, Fault: "exits"}, everyNode: true}, health.SeverityWarning},
	} {
		if got, found := c.state.judge(); got.Severity != c.want || found != (c.want != "") {
			t.Errorf("%s: got %#v", name, got)
		}
	}
	if addonCode(dnsAddon) != health.DNSAddon || addonCode(kubeProxyAddon) != health.KubeProxyAddon {
		t.Error("the nodes look for other codes than the leader reports")
	}
}
