package node

import (
	"fmt"
	"maps"
	"testing"

	"coven/shared/agent/api"
	"coven/shared/netpol"
	"coven/shared/netpol/enforcer"
)

func TestPolicyConditions(t *testing.T) {
	refused := enforcer.Status{WatchError: "no", Forbidden: true}
	for name, c := range map[string]struct {
		status enforcer.Status
		setup  policySetup
		want   string
	}{
		"in force":                       {enforcer.Status{Loaded: true}, policySetup{}, ""},
		"starting":                       {enforcer.Status{}, policySetup{}, "waiting network-policy-pending;"},
		"new pods are not held yet":      {enforcer.Status{Loaded: true}, policySetup{awaitsPlugin: true}, "waiting network-policy-pending;"},
		"refreshed before the masters":   {refused, policySetup{awaitsPlugin: true, olderMasters: true}, "warning network-policy-pending;"},
		"a new node under older masters": {refused, policySetup{olderMasters: true}, "waiting network-policy-pending;"},
		"switched on before the leader has given access": {refused, policySetup{awaitsPlugin: true}, "waiting network-policy-pending;"},
		"cut off":                       {enforcer.Status{Loaded: true, WatchError: "no"}, policySetup{}, "waiting network-policy-stale;"},
		"nft fails":                     {enforcer.Status{Loaded: true, LoadError: "no"}, policySetup{}, "error network-policy-failed;"},
		"a policy cannot be programmed": {enforcer.Status{Loaded: true, Faults: make([]enforcer.Fault, 2)}, policySetup{}, "warning network-policy-invalid;"},
		"another enforcer":              {enforcer.Status{Loaded: true, Other: "a/b"}, policySetup{}, "info network-policy-other-enforcer;"},
	} {
		got := ""
		for _, condition := range policyConditions(c.status, c.setup) {
			got += fmt.Sprintf("%s %s;", condition.Severity, condition.Code)
		}
		if got != c.want {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestExplanationOfTwoFamilies(t *testing.T) {
	both := []string{"shop/a", "shop/b"}
	got := explanationResults([]enforcer.Explanation{
		{From: "web", To: "db", Ingress: netpol.Verdict{Isolating: both, Allowing: both[1:]}},
		{From: "web6", To: "db6", Egress: netpol.Verdict{Isolating: both}},
	}, "")
	want := api.Results{
		"verdict": "allowed", "from": "web", "to": "db", "egress": "allowed: no policy isolates the source", "ingress": "allowed by shop/b",
		"verdict-ipv6": "denied", "from-ipv6": "web6", "to-ipv6": "db6", "ingress-ipv6": "allowed: no policy isolates the destination",
		"egress-ipv6": "denied: the source is isolated by shop/a, shop/b, with no rule for this connection",
	}
	if !maps.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
