package ledger_test

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"testing"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
	"coven/test/sample"
)

var dualStack = spec.Options{catalog.OptPodCIDR: "10.1.0.0/16,fd00:1::/48", catalog.OptServiceCIDR: "10.152.183.0/24,fd00:2::/112"}

func subnetsOf(l ledger.Ledger) (text string) {
	for _, g := range l.Grants {
		text += fmt.Sprint(g.Subnets())
	}
	return text
}

func wantSubnets(t *testing.T, l ledger.Ledger, want string) {
	t.Helper()
	if got := subnetsOf(l); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAnIPv6RangeGivesEveryNodeASubnet(t *testing.T) {
	old := sample.LedgerOf(t, "10.1.0.0/16", "master/0", "worker/0", "e2e/0")
	l, _ := sample.Grow(t, withOptions(t, old, "master", dualStack), "worker")
	wantSubnets(t, l, "[][10.1.0.0/24 fd00:1::/64][10.1.1.0/24 fd00:1:0:1::/64][10.1.2.0/24 fd00:1:0:2::/64]")
	wantSubnets(t, old, "[][10.1.0.0/24][10.1.1.0/24]")
}

func TestARangeThatCannotServeIsRefused(t *testing.T) {
	l := foundedLedger(t)
	own := netip.PrefixFrom(l.Grants[0].Address, 24).Masked()
	for fault, options := range map[string]spec.Options{
		"has room for 2 nodes, and the cluster has 3": {catalog.OptPodCIDR: "10.1.0.0/16,fd00:1::/119", catalog.OptServiceCIDR: dualStack[catalog.OptServiceCIDR]},
		"the address of master/0":                     {catalog.OptPodCIDR: "10.1.0.0/16," + own.String()},
	} {
		_, err := ledger.Apply(l, sample.Configure("master", catalog.Master, options))
		sample.WantFault(t, err, fault)
	}
}

func TestAFurtherPodRangeTakesMoreNodes(t *testing.T) {
	s := sample.Spec("192.168.0.0/24")
	s.Applications["master"].Options[catalog.OptNodeMaskSize] = "25"
	l, err := ledger.New("test", s, sample.Public("operator"), []ledger.Enrolment{sample.Enrol("master/0"), sample.Enrol("worker/0")}, 2)
	sample.Check(t, err)
	_, err = ledger.Apply(l, sample.Reserve("worker", 1))
	// The block after 192.168.0.0/16 is not private.
	sample.WantFault(t, err, "master pod-cidr=192.168.0.0/24,10.0.0.0/16")
	l, _ = sample.Grow(t, withOptions(t, l, "master", spec.Options{catalog.OptPodCIDR: "192.168.0.0/24,10.0.0.0/16"}), "worker")
	wantSubnets(t, l, "[192.168.0.0/25][192.168.0.128/25][10.0.0.0/25]")
}

func TestAStoredMaxPodsBlocksNoOtherChange(t *testing.T) {
	l := foundedLedger(t)
	crowded := spec.Options{catalog.OptKubeletConfig: "{maxPods: 300}"}
	_, err := ledger.Apply(l, sample.Configure("worker", catalog.Worker, crowded))
	sample.WantFault(t, err, "addresses for 253 pods")
	maps.Copy(l.Spec.Applications["worker"].Options, crowded)
	sample.Grow(t, withOptions(t, l, "worker", spec.Options{catalog.OptLabels: "a=b"}), "worker")
}

func TestARollbackKeepsTheRanges(t *testing.T) {
	first := foundedLedger(t)
	second := withOptions(t, first, "master", spec.Options{catalog.OptAPIArgs: "v=2"})
	l := withOptions(t, second, "master", dualStack)
	history := []ledger.Revision{{Spec: first.Spec}, {Spec: second.Spec}, {Spec: l.Spec}}
	for _, revision := range []uint64{0, 2} {
		_, _, err := ledger.RollBack(l, history, revision)
		sample.WantFault(t, err, "revision 2 differs only in that it lacks fd00:1::/48,fd00:2::/112")
	}
	p, _, err := ledger.RollBack(l, history, 1)
	sample.Check(t, err)
	if changes := sample.Apply(t, l, p).Spec.Diff(l.Spec); len(changes) != 1 || changes[0].Option != catalog.OptAPIArgs {
		t.Errorf("the rollback makes the changes %v", changes)
	}
}

func TestARestoreKeepsTheRangesWhenOtherOptionsGoBack(t *testing.T) {
	saved := foundedLedger(t)
	newest := withOptions(t, withOptions(t, saved, "master", dualStack), "master", spec.Options{catalog.OptAPIArgs: "v=2"})
	r := restorationOf(saved)
	r.NeverHealthy = true
	l, _, err := ledger.Restore(newest, r)
	sample.Check(t, err)
	if changes := l.Spec.Diff(newest.Spec); len(changes) != 1 || changes[0].Option != catalog.OptAPIArgs {
		t.Errorf("the restore makes the changes %v", changes)
	}
	if slices.ContainsFunc(l.Nodes(), func(g ledger.Grant) bool { return !g.Subnet6.IsValid() }) {
		t.Errorf("the subnets are %s", subnetsOf(l))
	}
}

func TestANewDefaultAddsNoRange(t *testing.T) {
	l, err := ledger.NewForJuju("test", sample.Spec("10.1.0.0/16"), sample.Enrol("master/0"))
	sample.Check(t, err)
	const old = "10.152.183.0/24"
	if got := l.Spec.WithNewDefaults().Cluster().ServiceRanges.String(); got != old {
		t.Errorf("with the new defaults: got %s", got)
	}
	option, _ := catalog.ForRole(catalog.Master).Option(catalog.OptServiceCIDR)
	if refreshed := withOptions(t, l, "master", spec.Options{option.Name: option.Default}); refreshed.Version != l.Version {
		t.Errorf("after a refresh of the charm: got %s, and %v is held", refreshed.Spec.Cluster().ServiceRanges, refreshed.Held)
	}
	if got := withOptions(t, l, "master", spec.Options{option.Name: old + ",10.152.192.0/18"}).Spec.Cluster().ServiceRanges; len(got) != 2 {
		t.Errorf("with a range of the operator's: got %s", got)
	}
}
