package checks

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	networkingv1 "k8s.io/api/networking/v1"
)

func TestBothFamiliesAreCheckedOnDualStack(t *testing.T) {
	for _, size := range []int{1, 3} {
		synctest.Test(t, func(t *testing.T) {
			c := newCluster(t, size)
			c.config.DualStack = true
			report := c.check(t.Context())
			if passed, _, _ := report.Counts(); report.Err() != nil || passed != 15 {
				t.Errorf("%d nodes: %d passed: %v", size, passed, report.Err())
			}
			if left := c.leftovers(); left != nil {
				t.Errorf("%d nodes: left %q", size, left)
			}
		})
	}
}

func TestPolicyCheckIsSkippedWithTheReason(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, 2)
		var lines []string
		c.config.NoPolicies, c.config.Log = "it is off", func(line string) { lines = append(lines, line) }
		c.admits = func(*networkingv1.NetworkPolicy, pod, string) bool { return true }
		report := c.check(t.Context())
		if report.Err() != nil || !slices.Contains(report.Results, Result{Name: policyCheckName, Skipped: "it is off", Inapplicable: true}) {
			t.Errorf("got %+v", report)
		}
		if !slices.Contains(lines, "network-policy: skipped because it is off") {
			t.Errorf("the progress is %q", lines)
		}
	})
}

func TestPolicyAndIPv6FaultsAreNamed(t *testing.T) {
	// passes lets through what a policy admits, and whatever leak matches.
	passes := func(leak func(from pod, to string) bool) func(*cluster) {
		return func(c *cluster) {
			c.admits = func(p *networkingv1.NetworkPolicy, from pod, to string) bool {
				return enforce(p, from, to) || leak(from, to)
			}
		}
	}
	unreachable := func(start string) func(*cluster) { return func(c *cluster) { c.unreachable = start } }
	for name, test := range map[string]struct {
		fault         func(*cluster)
		failed, cause string
	}{
		"no enforcement":        {passes(func(pod, string) bool { return true }), "network-policy", "a pod on n0 reaches 10.1.0.guarded:8080 on n1, although"},
		"none within a node":    {passes(func(from pod, _ string) bool { return from.node.name == "n1" }), "network-policy", "a pod on n1 reaches"},
		"none for IPv6":         {passes(func(_ pod, to string) bool { return isIPv6(to) }), "network-policy", "reaches [fd00:1::guarded]:8080"},
		"silent with no policy": {unreachable("10.1.0.guarded"), "network-policy", "without a policy, a pod on n0 does not reach"},
		"all is denied": {func(c *cluster) {
			c.admits = func(*networkingv1.NetworkPolicy, pod, string) bool { return false }
		}, "network-policy", "with a policy that admits it, a pod on n1 does not reach"},
		"no IPv6 address":    {func(c *cluster) { c.ipv4Only = "n2" }, "dual-stack", "node n2: pod probe-2 has no IPv6 address"},
		"no IPv6 to a pod":   {unreachable("[fd00:1::2]"), "dual-stack", "from n0 to n2: no answer"},
		"no IPv6 cluster IP": {unreachable("[" + clusterIP6), "dual-stack", "no answer from http://[fd00:98::7]:80"},
		"no IPv6 node port":  {unreachable("[fd00:77::n1]"), "dual-stack", "node n1: from a pod on n2: no answer"},
		"no AAAA record":     {unreachable(clusterIP6), "dual-stack", "not to 10.152.183.7 and fd00:98::7"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := newCluster(t, 3)
				c.config.DualStack = true
				test.fault(c)
				report := c.check(t.Context())
				if _, failed, _ := report.Counts(); failed != 1 {
					t.Fatalf("%d checks failed: %v", failed, report.Err())
				}
				if got := report.Err().Error(); !strings.HasPrefix(got, "check "+test.failed+" failed") || !strings.Contains(got, test.cause) {
					t.Errorf("got %s, want %q of %s", got, test.cause, test.failed)
				}
			})
		})
	}
}
