package netpol

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/knftables"
	"sigs.k8s.io/yaml"
)

// The enforcer's tests compare the compiled rules with the API's meaning, in a real kernel.

var here = Node{Name: "here", Bridge: "pods", Subnets: []netip.Prefix{netip.MustParsePrefix("10.1.0.0/24")}}

func decode[T any](t testing.TB, text string) *T {
	t.Helper()
	var object T
	if err := yaml.UnmarshalStrict([]byte(text), &object); err != nil {
		t.Fatal(err)
	}
	return &object
}

func policy(t testing.TB, spec string) *Policy {
	return NewPolicy(decode[networkingv1.NetworkPolicy](t, "{metadata: {namespace: shop, name: p}, spec: "+spec+"}"))
}

func pod(name, node, address, app string) *Pod {
	return &Pod{Namespace: "shop", Name: name, Node: node, Labels: labels.Set{"app": app}, Addresses: []netip.Addr{netip.MustParseAddr(address)}}
}

func cluster(pods []*Pod, policies ...*Policy) Cluster {
	return Cluster{Endpoints(here, pods, nil), map[string]labels.Set{"shop": nil}, policies}
}

func script(fill func(*knftables.Transaction)) string {
	tx := knftables.NewFake("", "").NewTransaction()
	fill(tx)
	return tx.String()
}

func TestWhatCannotBeReadAllowsNothing(t *testing.T) {
	c := cluster([]*Pod{pod("db", "here", "10.1.0.2", "db"), pod("web", "there", "10.1.1.2", "web")})
	for _, test := range []struct {
		spec, fault string
		allowed     bool
	}{
		{"ingress: [{from: [{}]}]", "ingress[0]: a peer has no", false},
		{"ingress: [{from: [{ipBlock: {cidr: 10.1.1.0}}]}]", "invalid CIDR", false},
		{"ingress: [{from: [{ipBlock: {cidr: 10.0.0.0/8, except: [all]}}]}]", "invalid CIDR", false},
		{"ingress: [{from: [{podSelector: {matchExpressions: [{key: app, operator: Like}]}}]}]", "Like", false},
		{"ingress: [{ports: [{protocol: QUIC}]}]", `"QUIC"`, false},
		{"ingress: [{ports: [{port: ''}]}]", "empty name", false},
		{"ingress: [{ports: [{port: 0}]}]", "not a range", false},
		{"ingress: [{ports: [{port: 80, endPort: 65616}]}]", "not a range", false},
		{"podSelector: {matchLabels: {app: 'a b'}}, ingress: [{}]", "closes its whole namespace", false},
		{"ingress: [{ports: [{protocol: QUIC}, {port: 80}]}]", `"QUIC"`, true},
		{"ingress: [{from: [{ipBlock: {cidr: 010.001.001.009/24}}]}]", "", true},
		{"ingress: [{from: [{ipBlock: {cidr: '::ffff:10.1.1.0/120'}}]}]", "", true},
	} {
		p := policy(t, "{policyTypes: [Ingress], "+test.spec+"}")
		c.Policies = []*Policy{p}
		allowed := c.Judge(Ingress, Connection{c.Endpoints[1], c.Endpoints[0], corev1.ProtocolTCP, 80}).Allows()
		if allowed != test.allowed || !strings.Contains(p.Fault, test.fault) || (p.Fault == "") != (test.fault == "") {
			t.Errorf("%s: allowed %v, with the fault %q", test.spec, allowed, p.Fault)
		}
	}
}

func TestWhoHoldsAnAddress(t *testing.T) {
	older, newer := pod("older", "there", "10.1.1.2", ""), pod("newer", "there", "10.1.1.2", "")
	newer.created = 1
	pods := []*Pod{
		older, newer,
		pod("from-status", "here", "10.1.0.2", ""), pod("replaced", "here", "10.1.0.3", ""), pod("released", "here", "10.1.0.4", ""),
		pod("claims-another-nodes", "there", "10.1.0.5", ""),
	}
	replaced, released := netip.MustParseAddr("10.1.0.3"), netip.MustParseAddr("10.1.0.4")
	var got []string
	for _, e := range Endpoints(here, pods, map[netip.Addr]Endpoint{replaced: {Address: replaced, Pod: &Pod{Name: "attached"}}, released: {}}) {
		got = append(got, e.Address.String()+" "+e.Pod.Name)
	}
	if want := []string{"10.1.0.2 from-status", "10.1.0.3 attached", "10.1.1.2 newer"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestNewPod(t *testing.T) {
	const address = "podIPs: [{ip: 10.1.0.2}]"
	for text, want := range map[string]string{
		"{metadata: {uid: a}, status: {phase: Pending, " + address + "}}":            "a [10.1.0.2] []",
		"{status: {phase: Succeeded, " + address + "}}":                              " [] []",
		"{status: {phase: Failed, " + address + "}}":                                 " [] []",
		"{spec: {hostNetwork: true}, status: {" + address + "}}":                     " [] []",
		"{metadata: {uid: a, annotations: {kubernetes.io/config.mirror: a-static}}}": "a-static [] []",
		"{spec: {initContainers: [{ports: [{name: once, containerPort: 1}]}, {restartPolicy: Always, ports: [{name: side, protocol: UDP, containerPort: 2}]}]}}": " [] [{side UDP 2}]",
	} {
		p := NewPod(decode[corev1.Pod](t, text))
		if got := fmt.Sprintf("%s %v %v", p.UID, p.Addresses, p.ports); got != want {
			t.Errorf("%s: got %q", text, got)
		}
	}
}

func TestOtherEnforcers(t *testing.T) {
	const enforcer = `{metadata: {ownerReferences: [{kind: DaemonSet, controller: true}]}, status: {conditions: [{type: Ready, status: "True"}]},
spec: {hostNetwork: true, containers: [{image: "r.test/kube-router:v2", args: [], securityContext: {privileged: true}}]}}`
	for _, test := range []struct {
		old, replacement string
		want             bool
	}{
		{"privileged: true", "capabilities: {add: [NET_ADMIN]}", true},
		{"kube-router:v2", "calico/node@sha256:00", true},
		{"kube-router:v2", "cilium/cilium:v1@sha256:00", true},
		{"kube-router:v2", "antrea/antrea-agent-ubuntu:v2", true},
		{"kube-router:v2", "networking/kube-network-policies", true},
		{"kube-router:v2", "cilium/tetragon:v1", false},
		{"kube-router:v2", "cilium/cilium-envoy:v1", false},
		{"r.test/kube-router:v2", "cilium:5000/shop", false},
		{"args: []", "args: [--run-firewall=false]", false},
		{"privileged: true", "privileged: false", false},
		{"hostNetwork: true", "hostNetwork: false", false},
		{"DaemonSet", "ReplicaSet", false},
		{`"True"`, `"False"`, false},
	} {
		if got := NewPod(decode[corev1.Pod](t, strings.Replace(enforcer, test.old, test.replacement, 1))).OtherEnforcer; got != test.want {
			t.Errorf("with %s: got %v", test.replacement, got)
		}
	}
}

// busy has each of some apps allow the next.
func busy(t testing.TB, apps, podsEach int) (pods []*Pod, policies []*Policy) {
	for i := range apps * podsEach {
		pods = append(pods, pod(fmt.Sprint(i), "there", fmt.Sprintf("10.1.%d.%d", 1+i/250, 2+i%250), fmt.Sprint("app", i%apps)))
	}
	for i := range apps {
		policies = append(policies, policy(t, fmt.Sprintf(
			"{podSelector: {matchLabels: {app: app%d}}, policyTypes: [Ingress], ingress: [{from: [{podSelector: {matchLabels: {app: app%d}}}], ports: [{port: 80}]}]}", i, (i+1)%apps)))
	}
	return pods, policies
}

func TestAPodsChangeTouchesOnlyItsElements(t *testing.T) {
	pods, policies := busy(t, 20, 3)
	before := Compile(cluster(pods, policies...), here)
	slices.Reverse(policies)
	if same := script(func(tx *knftables.Transaction) { Compile(cluster(pods, policies...), here).Update(tx, before) }); same != "" {
		t.Errorf("with no change, the transaction is:\n%s", same)
	}
	pods[0] = pod("0", "there", "10.1.1.2", "app7")
	lines := strings.Split(strings.TrimSpace(script(func(tx *knftables.Transaction) { Compile(cluster(pods, policies...), here).Update(tx, before) })), "\n")
	other := func(line string) bool {
		return !strings.Contains(line, " element ") || !strings.Contains(line, "{ 10.1.1.2 ")
	}
	if len(lines) != 4 || slices.ContainsFunc(lines, other) {
		t.Errorf("the transaction is:\n%s", strings.Join(lines, "\n"))
	}
}

func TestUsersTextStaysOutOfTheRules(t *testing.T) {
	p := policy(t, `{policyTypes: [Egress], egress: [{to: [{podSelector: {matchLabels: {users-key: users-value}}}], ports: [{port: "users } port"}]}]}`)
	if text := script(Compile(cluster([]*Pod{pod("users-pod", "here", "10.1.0.2", "a")}, p), here).Replace); strings.Contains(text, "users") || !strings.Contains(text, "@ports-") {
		t.Error(text)
	}
}

func BenchmarkCompile(b *testing.B) {
	pods, policies := busy(b, 1000, 5)
	for b.Loop() {
		Compile(cluster(pods, policies...), here)
	}
}
