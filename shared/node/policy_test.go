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
	for name, c := range map[string]struct {
		status    enforcer.Status
		holdsPods bool
		want      string
	}{
		"in force":                      {enforcer.Status{Loaded: true}, true, ""},
		"starting":                      {enforcer.Status{}, true, "waiting network-policy-pending;"},
		"new pods are not held yet":     {enforcer.Status{Loaded: true}, false, "waiting network-policy-pending;"},
		"refreshed before the masters":  {enforcer.Status{WatchError: "no", Forbidden: true}, false, "warning network-policy-pending;"},
		"a new node that is refused":    {enforcer.Status{WatchError: "no", Forbidden: true}, true, "waiting network-policy-pending;"},
		"cut off":                       {enforcer.Status{Loaded: true, WatchError: "no"}, true, "waiting network-policy-stale;"},
		"nft fails":                     {enforcer.Status{Loaded: true, LoadError: "no"}, true, "error network-policy-failed;"},
		"a policy cannot be programmed": {enforcer.Status{Loaded: true, Faults: make([]enforcer.Fault, 2)}, true, "warning network-policy-invalid;"},
		"another enforcer":              {enforcer.Status{Loaded: true, Other: "a/b"}, true, "info network-policy-other-enforcer;"},
	} {
		got := ""
		for _, condition := range policyConditions(c.status, c.holdsPods) {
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
