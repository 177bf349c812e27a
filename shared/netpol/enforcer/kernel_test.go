//go:build cluster

package enforcer

import (
	"flag"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"coven/shared/netpol"
	"coven/shared/waiting"
)

var seeds = flag.Int("seeds", 30, "how many random clusters to try")

func newTable(t *testing.T) (*Table, chan struct{}) {
	touched := make(chan struct{}, 1)
	table := &Table{Touched: func() { waiting.Nudge(touched) }}
	t.Cleanup(table.Close)
	return table, touched
}

// Each cluster is loaded as a change to the one before, so this tests Update too.
func TestTheKernelAndTheExplanationAgreeWithTheAPI(t *testing.T) {
	l := newLab(t)
	table, _ := newTable(t)
	must(t, table.Load(t.Context(), netpol.Compile(netpol.Cluster{}, labNode)))
	first, verdicts := table.monitor, map[bool]int{}
	for seed := range *seeds {
		g := generator{rand.New(rand.NewPCG(uint64(seed), 0))}
		w := g.world()
		for range 3 {
			c := w.cluster()
			must(t, table.Load(t.Context(), netpol.Compile(c, labNode)))
			end := func(address netip.Addr) netpol.Endpoint {
				if i := slices.IndexFunc(c.Endpoints, func(e netpol.Endpoint) bool { return e.Address == address }); i >= 0 {
					return c.Endpoints[i]
				}
				return netpol.Endpoint{Address: address}
			}
			for range 300 {
				p := g.packet(w)
				conn := netpol.Connection{From: end(p.from), To: end(p.to), Protocol: p.protocol, Port: p.port}
				want, passes, explained := w.allows(p), l.passes(p), c.Judge(netpol.Egress, conn).Allows() && c.Judge(netpol.Ingress, conn).Allows()
				if verdicts[want]++; passes != want || explained != want {
					policies, _ := yaml.Marshal(w.policies)
					t.Fatalf("seed %d, %v: the API allows it: %v; the kernel: %v; the explanation: %v\nfrom %+v\nto %+v\n%v\n%s\n%s",
						seed, p, want, passes, explained, conn.From.Pod, conn.To.Pod, w.namespaces, policies, l.run("nft", "list", "ruleset"))
				}
			}
			g.change(w)
		}
	}
	t.Logf("%d packets were allowed and %d denied", verdicts[true], verdicts[false])
	if verdicts[false] < verdicts[true]/5 || verdicts[true] < verdicts[false]/5 {
		t.Error("the random clusters give one verdict too seldom to test it")
	}
	if table.monitor != first {
		t.Error("a change could not be made in place, and the table was written whole")
	}
}

// closedWorld has a policy that closes every pod of one namespace to ingress. Its first two local pods are in that namespace and in the other.
func closedWorld() (w world, isolated, open netip.Addr) {
	w = generator{rand.New(rand.NewPCG(1, 1))}.world()
	w.pods[0].Namespace, w.pods[2].Namespace = "x", "y"
	w.policies = []*networkingv1.NetworkPolicy{{
		ObjectMeta: metav1.ObjectMeta{Namespace: "x", Name: "closed"},
		Spec:       networkingv1.NetworkPolicySpec{PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress}},
	}}
	return w, netip.MustParseAddr(w.pods[0].Status.PodIPs[0].IP), netip.MustParseAddr(w.pods[2].Status.PodIPs[0].IP)
}

func TestWhatNoPodHoldsIsClosed(t *testing.T) {
	l := newLab(t)
	table, _ := newTable(t)
	w, _, open := closedWorld()
	outside, unheld := netip.MustParseAddr("192.0.2.9"), netip.MustParseAddr("10.1.1.77")
	for _, isolating := range []bool{true, false} {
		if !isolating {
			w.policies = nil
		}
		must(t, table.Load(t.Context(), netpol.Compile(w.cluster(), labNode)))
		for _, c := range []struct {
			what      string
			got, want bool
		}{
			{"from a pod", l.passes(packet{open, outside, "TCP", 80}), true},
			{"from an address that no pod holds", l.passes(packet{unheld, outside, "TCP", 80}), false},
			{"from it to the node", l.passes(packet{unheld, labAddresses[0], "TCP", 80}), false},
			{"to it", l.passes(packet{outside, unheld, "TCP", 80}), false},
			{"from a foreign address on the pods' link", l.passesFrom(l.pods, packet{netip.MustParseAddr("192.0.2.1"), outside, "UDP", 80}), !isolating},
		} {
			if c.got != c.want {
				t.Errorf("with a policy %v, a packet %s passes: %v", isolating, c.what, c.got)
			}
		}
	}
}

func TestAnyEditIsNoticedAndUndone(t *testing.T) {
	l := newLab(t)
	table, touched := newTable(t)
	w, isolated, open := closedWorld()
	rules := netpol.Compile(w.cluster(), labNode)
	must(t, table.Load(t.Context(), rules))
	listing := func() string {
		return l.run("nft", "--stateless", "list table inet coven-policy") + l.run("nft", "--stateless", "list table bridge coven-policy")
	}
	intact := listing()
	for _, edit := range []string{
		"flush ruleset",
		"flush table inet coven-policy",
		"delete table bridge coven-policy",
		"flush chain inet coven-policy check-ingress",
		"insert rule inet coven-policy check-ingress accept",
		"add table inet coven-policy { flags dormant; }",
		"delete element inet coven-policy ingress-ip { " + isolated.String() + " }",
		"add element inet coven-policy self-ip { " + open.String() + " . " + isolated.String() + " }",
	} {
		// The monitor sees transactions in order, so this one is behind it when the edit is noticed.
		l.run("nft", "add table inet other; add table ip coven-policy")
		l.run("nft", edit)
		select {
		case <-touched:
		case <-time.After(time.Minute):
			t.Fatalf("%q was not noticed", edit)
		}
		if got := table.monitor.transactions.Load(); got != 1 || !table.Damaged() {
			t.Fatalf("after %q the monitor counts %d transactions", edit, got)
		}
		must(t, table.Load(t.Context(), rules))
		if got := listing(); got != intact || table.Damaged() || l.passes(packet{open, isolated, "TCP", 80}) {
			t.Fatalf("after %q the table is:\n%s", edit, got)
		}
	}
}

func TestInheritedRulesComeBackWithoutTheAPI(t *testing.T) {
	l := newLab(t)
	table, touched := newTable(t)
	g := generator{rand.New(rand.NewPCG(0, 0))}
	w := g.world()
	for range 10 {
		w.policies = append(w.policies, g.policy())
	}
	c := w.cluster()
	c.Endpoints[0].Link = "veth0"
	must(t, table.Load(t.Context(), netpol.Compile(c, labNode)))
	table.Close()
	i, err := inherit(t.Context(), table.Touched)
	must(t, err)
	defer func() { i.monitor.stop() }()
	l.run("nft", "flush ruleset")
	if <-touched; !i.damaged() {
		t.Fatal("the flush was not noticed")
	}
	if must(t, i.restore(t.Context(), table.Touched)); i.damaged() || !strings.Contains(l.run("nft", "list table bridge coven-policy"), "veth0") {
		t.Error("the tables are not back")
	}
	for range 1000 {
		if p := g.packet(w); l.passes(p) != w.allows(p) {
			t.Fatalf("%v has another verdict than before", p)
		}
	}
}

func TestOneTableIsGuardedAndRemovedWithoutTheOther(t *testing.T) {
	l := newLab(t)
	table, _ := newTable(t)
	w, _, _ := closedWorld()
	l.run("nft", "add table ip coven-policy")
	for gone, left := range map[string]string{"inet": "bridge", "bridge": "inet"} {
		must(t, table.Load(t.Context(), netpol.Compile(w.cluster(), labNode)))
		table.Close()
		l.run("nft", "delete table "+gone+" coven-policy")
		if i, err := inherit(t.Context(), func() {}); i == nil {
			t.Errorf("the %s table alone is not guarded: %v", left, err)
		} else {
			l.run("nft", "delete table "+left+" coven-policy")
			must(t, i.restore(t.Context(), func() {}))
			i.monitor.stop()
		}
		l.run("nft", "list table "+left+" coven-policy")
		must(t, table.Remove(t.Context()))
		if got := strings.TrimSpace(l.run("nft", "list tables")); got != "table ip coven-policy" {
			t.Errorf("with the %s table gone, removal leaves:\n%s", gone, got)
		}
	}
}
