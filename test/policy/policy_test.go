//go:build cluster

package policy

import (
	"fmt"
	"net/netip"
	"regexp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"coven/shared/catalog"
	"coven/shared/payload"
	h "coven/test/harness"
)

func TestPoliciesFailClosed(t *testing.T) {
	m := deploy(t, "vxlan", "--overlay", h.Bundle("dual-stack"))
	h.Equal(t, "the number of the database's addresses", len(db.get(t, m).Status.PodIPs), 2)
	h.Step(t, "only the web tier reaches the database", m, onlyWebReaches)
	t.Run("a new pod is never open", func(t *testing.T) { newPodIsClosed(t, m) })
	t.Run("an address passes on no rights", func(t *testing.T) { addressPassesOnNothing(t, m) })
	t.Run("the rules outlive the agent and a flush", func(t *testing.T) { rulesLast(t, m) })
}

func TestOperatingPolicies(t *testing.T) {
	m := deploy(t, "host-gw")
	h.Step(t, "only the web tier reaches the database", m, onlyWebReaches)
	for _, part := range []struct {
		name string
		run  func(*testing.T, *h.Model)
	}{
		{"link-local addresses are no way round", closesLinkLocal},
		{"a pod cannot take a neighbour's address", pinsSources},
		{"egress is enforced, towards the node too", enforcesEgress},
		{"verdicts are explained and counted", explainsAndCounts},
		{"nodes only list and watch", nodesOnlyRead},
		{"a flush is undone while the API is down", outlastsTheAPI},
		{"a policy that is refused closes its pods, and is reported", reportsRefusal},
		{"Coven stands aside for another enforcer", standsAside},
		{"the option turns it off and on", switchesOffAndOn},
		{"a removed node keeps nothing", removesAll},
	} {
		t.Run(part.name, func(t *testing.T) { part.run(t, m) })
	}
}

func onlyWebReaches(t *testing.T, m *h.Model) {
	status := db.get(t, m).Status
	strangers[0].comesTo(t, m, false, status.PodIP, "8080")
	var targets [][2]string
	for i, address := range strings.Fields(m.Kubectl(t, "get", "--namespace", "shop", "service", "db", "--output", "jsonpath={.spec.clusterIPs[*]}")) {
		targets = append(targets, [2]string{status.PodIPs[i].IP, "8080"}, [2]string{address, "80"})
	}
	h.Equal(t, "the number of targets", len(targets), 2*len(status.PodIPs))
	for i := range webs {
		for _, to := range targets {
			webs[i].comesTo(t, m, true, to[0], to[1])
			h.Equal(t, strangers[i].name+" reaches "+to[0], strangers[i].reaches(t, m, to[0], to[1]), false)
		}
	}
	for _, port := range []string{hostPort, nodePort} {
		h.Equal(t, "a stranger reaches the node's port "+port, strangers[0].reaches(t, m, status.HostIP, port), false)
	}
	h.Equal(t, "the web tier reaches the host port", webs[0].reaches(t, m, status.HostIP, hostPort), true)
	h.Equal(t, "the database reaches itself through its Service", db.reaches(t, m, "db.shop", "80"), true)
	h.Equal(t, "the phase of the database, which has a liveness probe", db.get(t, m).Status.Phase, corev1.PodRunning)
}

// Each pod's first act is a call, which it does not repeat.
func newPodIsClosed(t *testing.T, m *h.Model) {
	call := `args: [get, -timeout, 3s, "http://` + webs[0].get(t, m).Status.PodIP + `:8080"]`
	free, confined := pod{"other/free", "free", far, call}, pod{"other/confined", "confined", far, call}
	thaw := freeze(t, m, far)
	m.Apply(t, "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: confine, namespace: other}, "+
		"spec: {podSelector: {matchLabels: {app: confined}}, policyTypes: [Egress]}}\n"+free.manifest()+confined.manifest())
	h.Throughout(t, 4*time.Second, func() error {
		return h.Is("the phase of a pod whose node cannot load its rules", confined.get(t, m).Status.Phase, corev1.PodPending)
	})
	thaw()
	free.await(t, m, corev1.PodSucceeded)
	confined.await(t, m, corev1.PodFailed)
	h.Contains(t, confined.kubectl(t, m, "logs"), timedOut)
}

// The database's node is kept from hearing that the address has a new holder.
func addressPassesOnNothing(t *testing.T, m *h.Model) {
	old, heir, database := pod{"shop/old", "web", far, ""}, pod{"other/heir", "web", far, ""}, dbAddress(t, m)
	start(t, m, old)
	address := netip.MustParseAddr(old.get(t, m).Status.PodIP)
	old.comesTo(t, m, true, database, "8080")
	connections := func() string {
		return m.Sh(t, far, "grep -F 'src="+address.String()+" ' /proc/net/nf_conntrack || true")
	}
	h.Contains(t, connections(), "dport=8080")

	freeze(t, m, near)
	old.kubectl(t, m, "delete")
	m.Sh(t, far, "printf "+address.Prev().String()+" >/var/lib/cni/networks/coven/last_reserved_ip.0")
	start(t, m, heir)
	h.Equal(t, "the new pod's address", heir.get(t, m).Status.PodIP, address.String())
	h.Equal(t, "the connections of the last holder", connections(), "")
	h.Contains(t, m.Sh(t, near, "nft list table inet coven-policy"), address.String())
	h.Equal(t, "the new pod reaches the database", heir.reaches(t, m, database, "8080"), false)
}

func rulesLast(t *testing.T, m *h.Model) {
	database, stranger := dbAddress(t, m), strangers[0]
	m.Sh(t, near, "systemctl stop coven-master "+service)
	h.Equal(t, "with nothing of Coven's running, a stranger reaches the database", stranger.reaches(t, m, database, "8080"), false)
	h.Equal(t, "the web tier does", webs[0].reaches(t, m, database, "8080"), true)

	m.Sh(t, near, "systemctl start "+service)
	// This is how a boot leaves the bridge.
	m.Sh(t, near, "echo 0 >/proc/sys/net/bridge/bridge-nf-call-iptables")
	late := pod{"shop/late", "web", near, ""}
	start(t, m, late)
	h.Equal(t, "a pod that started without the agent reaches the database", late.reaches(t, m, database, "8080"), true)
	late.kubectl(t, m, "label", "--overwrite", "app=none")
	late.comesTo(t, m, false, database, "8080")
	m.Sh(t, near, "systemctl start coven-master")

	for _, damage := range []string{"flush chain inet coven-policy check-ingress", "flush ruleset"} {
		m.Sh(t, near, "nft "+damage)
		took := h.Eventually(t, func() error {
			return h.Has(m.TrySh(near, "nft list chain inet coven-policy check-ingress").Stdout, "vmap")
		})
		t.Logf("the rules were back %s after %q", took, damage)
		h.Equal(t, "a stranger reaches the database", stranger.reaches(t, m, database, "8080"), false)
	}
	m.Settle(t)
}

func closesLinkLocal(t *testing.T, m *h.Model) {
	listing := db.inside(m, "ip -6 -brief address show eth0")
	address := regexp.MustCompile(`fe80:[0-9a-f:]+`).FindString(listing.Stdout)
	if address == "" {
		t.Fatalf("the database has no link-local address: %s", listing.Output())
	}
	call := func() error {
		return strangers[0].inside(m, "timeout 2 bash -c 'exec 3<>/dev/tcp/"+address+"%eth0/8080'").Err()
	}
	h.Equal(t, "the call works", call() == nil, false)
	m.Kubectl(t, "delete", "--namespace", "shop", "networkpolicy", "web-only")
	h.Eventually(t, call)
	m.Apply(t, webOnly)
	strangers[0].comesTo(t, m, false, dbAddress(t, m), "8080")
}

// The stranger takes the address of a web pod on its own node.
func pinsSources(t *testing.T, m *h.Model) {
	stranger, web, database := strangers[0], webs[0].get(t, m).Status.PodIP, dbAddress(t, m)
	h.Must(t, stranger.inside(m, "sh -ec 'ip address add "+web+"/32 dev eth0; ip route add "+database+" dev eth0 src "+web+"'").Err())
	call := func() error {
		return stranger.inside(m, "sh -c 'ip neighbour flush dev eth0; timeout 2 bash -c \"exec 3<>/dev/tcp/"+database+"/8080\"'").Err()
	}
	h.Equal(t, "the call works", call() == nil, false)
	h.Equal(t, "the web pod still reaches the database", webs[0].reaches(t, m, database, "8080"), true)

	freeze(t, m, near)
	m.Sh(t, near, "nft delete table bridge coven-policy")
	h.Eventually(t, call)
	h.Must(t, stranger.inside(m, "ip address delete "+web+"/32 dev eth0").Err())
	h.Must(t, db.inside(m, "ip neighbour flush dev eth0").Err())
}

func enforcesEgress(t *testing.T, m *h.Model) {
	p, metrics := strangers[1], fmt.Sprint(catalog.ForRole(catalog.Worker).Ports.Metrics)+"/healthz"
	own, peer := p.get(t, m).Status.HostIP, webs[0].get(t, m).Status.PodIP
	toNode := func() error { return h.Is("the pod reaches its node", p.reaches(t, m, own, metrics), true) }
	policy := func(rules string) {
		m.Apply(t, "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: out, namespace: other}, spec: {podSelector: {}, policyTypes: [Egress], egress: ["+rules+"]}}")
	}
	defer m.Kubectl(t, "delete", "--namespace", "other", "networkpolicy", "out")
	policy("{to: [{ipBlock: {cidr: 0.0.0.0/0, except: [" + peer + "/32]}}]}")
	p.comesTo(t, m, false, peer, "8080")
	h.Eventually(t, toNode)
	policy("{to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: shop}}}], ports: [{port: 8000, endPort: 8100}]}")
	p.comesTo(t, m, true, peer, "8080")
	h.Equal(t, "the pod reaches its node", toNode() == nil, false)
}

func explainsAndCounts(t *testing.T, m *h.Model) {
	explain := func(from, to string) []string {
		return []string{"run", far, "explain-policy", "from=" + from, "to=" + to, "port=8080"}
	}
	h.Contains(t, m.Run(t, explain("shop/web-near", "shop/db")...), "verdict: allowed", "allowed by shop/web-only")
	h.Contains(t, m.Run(t, explain("other/web-near", dbAddress(t, m))...), "verdict: denied", "isolated by shop/web-only", "shop/db (")
	h.Contains(t, m.Run(t, explain(db.get(t, m).Status.HostIP, "shop/db")...), "verdict: allowed", "own node")
	h.Contains(t, m.Fail(t, 1, explain("shop/none", "shop/db")...), "there is no pod shop/none")
	address := m.Kubectl(t, "get", "--namespace", "shop", "service", "db", "--output", "jsonpath={.spec.clusterIP}")
	h.Contains(t, m.Fail(t, 1, explain("shop/web-near", address)...), "is a Service's address")

	denied := func() string {
		url := fmt.Sprintf("http://%s:%d/metrics", strangers[1].get(t, m).Status.HostIP, catalog.ForRole(catalog.Worker).Ports.Metrics)
		return regexp.MustCompile(`coven_network_policy_denied_packets_total\{direction="ingress"\} \d+`).FindString(webs[1].kubectl(t, m, "exec", "--", "/toolbox", "get", url))
	}
	before := denied()
	h.Equal(t, "a stranger reaches the database", strangers[1].reaches(t, m, dbAddress(t, m), "8080"), false)
	if after := denied(); before == "" || after == before {
		t.Errorf("the metric was %q, and after a denied call is %q", before, after)
	}
}

// asNode is kubectl with a copy of the worker's credentials, on the master.
func asNode(t *testing.T, m *h.Model) func(string) string {
	config := m.Sh(t, far, "base64 -w0 /etc/kubernetes/kubelet.conf")
	m.Sh(t, near, "echo "+config+" | base64 -d >/run/node.conf")
	return func(args string) string {
		return strings.TrimSpace(m.TrySh(near, "kubectl --kubeconfig /run/node.conf auth can-i --all-namespaces "+args).Stdout)
	}
}

func nodesOnlyRead(t *testing.T, m *h.Model) {
	can := asNode(t, m)
	for args, want := range map[string]string{
		"watch pods": "yes", "list networkpolicies": "yes", "list namespaces": "yes",
		"update networkpolicies": "no", "patch namespaces": "no", "list secrets": "no", "list daemonsets": "no", "get pods --subresource log": "no",
	} {
		h.Equal(t, "a node can "+args, strings.Fields(can(args) + " ?")[0], want)
	}
}

// The enforcer is restarted too, so it has never heard from the API.
func outlastsTheAPI(t *testing.T, m *h.Model) {
	isolated := dbAddress(t, m) + " : goto"
	isolates := func() error { return h.Has(m.TrySh(far, "nft list map inet coven-policy ingress-ip").Stdout, isolated) }
	m.Sh(t, far, "systemctl stop coven-worker coven-api-proxy; systemctl restart "+service)
	h.Throughout(t, 3*time.Second, isolates)
	m.Sh(t, far, "nft flush ruleset")
	h.Eventually(t, isolates)
	m.Sh(t, far, "systemctl start coven-worker")
	m.Settle(t)
}

// Only the enforcer's nft is made to refuse, and only a port that one policy names.
func reportsRefusal(t *testing.T, m *h.Model) {
	m.Sh(t, far, `mkdir -p /opt/fussy /run/systemd/system/`+service+`.service.d
cat >/opt/fussy/nft <<'END'
#!/bin/sh
[ "$1" != --version ] || exec /usr/sbin/nft "$@"
sed 's/dport 4242/dport no-such-port/' | /usr/sbin/nft "$@"
END
chmod +x /opt/fussy/nft
printf '[Service]\nEnvironment=PATH=/opt/fussy:/usr/bin:/bin\n' >/run/systemd/system/`+service+`.service.d/fussy.conf
systemctl daemon-reload && systemctl restart `+service)
	target := strangers[1].get(t, m).Status.PodIP
	m.Apply(t, "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: odd, namespace: other}, spec: {podSelector: {}, ingress: [{ports: [{port: 4242}, {port: 8080}]}]}}")
	m.AwaitCondition(t, far, "network-policy-invalid")
	h.Contains(t, strings.Join(m.Status(t).Warnings, "\n"), "other/odd", "nftables refuses it")
	h.Eventually(t, func() error {
		return h.Has(m.Kubectl(t, "events", "--namespace", "other", "--for", "networkpolicy/odd"), "NotProgrammed", "nftables refuses it")
	})
	h.Equal(t, "its pod is reached", webs[1].reaches(t, m, target, "8080"), false)
	h.Equal(t, "the other policy still allows", webs[1].reaches(t, m, dbAddress(t, m), "8080"), true)
	m.Kubectl(t, "delete", "--namespace", "other", "networkpolicy", "odd")
	webs[1].comesTo(t, m, true, target, "8080")
	h.Eventually(t, func() error {
		return h.Is("warned", strings.Contains(strings.Join(m.Status(t).Warnings, "\n"), "other/odd"), false)
	})
}

func hasTable(m *h.Model, unit string) bool {
	return strings.Contains(m.TrySh(unit, "nft list tables").Stdout, "coven-policy")
}

// leftovers lists the enforcer's files and processes.
func leftovers(t *testing.T, m *h.Model, target string) string {
	return m.Sh(t, target, "find /opt /run /etc/systemd -name coven-policy -o -name network-policy -o -name '"+service+".service' -path '/etc/*'; pgrep -af 'agent [n]etwork-policy' || true")
}

// No registry is in reach, so the toolbox plays the other enforcer under its name.
func standsAside(t *testing.T, m *h.Model) {
	const image = "localhost/kube-network-policies:test"
	m.Sh(t, far, "ctr --namespace k8s.io images tag "+payload.ToolboxImage+" "+image)
	m.Apply(t, "{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: rival}, spec: {selector: {matchLabels: {app: rival}}, template: {metadata: {labels: {app: rival}}, "+
		"spec: {hostNetwork: true, containers: [{name: main, image: '"+image+"', imagePullPolicy: Never, securityContext: {capabilities: {add: [NET_ADMIN]}}}]}}}}")
	m.AwaitCondition(t, far, "network-policy-other-enforcer")
	h.Equal(t, "the node that runs it has Coven's table", hasTable(m, far), false)
	h.Equal(t, "the node where it does not start has the table", hasTable(m, near), true)
	start(t, m, pod{"other/meanwhile", "none", far, ""})
	m.Kubectl(t, "delete", "daemonset", "rival")
	h.Eventually(t, func() error { return h.Is("the table is back", hasTable(m, far), true) })
}

func switchesOffAndOn(t *testing.T, m *h.Model) {
	database, containers, can := dbAddress(t, m), m.Containers(t, near), asNode(t, m)
	m.Run(t, "config", "master", "--no-prompt", "network-policy=false")
	for _, unit := range []string{near, far} {
		h.Equal(t, unit+" has the table", hasTable(m, unit), false)
		h.Equal(t, "what is left on "+unit, leftovers(t, m, unit), "")
	}
	h.Equal(t, "a stranger reaches the database", strangers[1].reaches(t, m, database, "8080"), true)
	h.Contains(t, can("list networkpolicies"), "no")
	h.Eventually(t, func() error {
		return h.Has(strings.Join(m.Status(t).Warnings, "\n"), "nothing enforces NetworkPolicies", "shop/web-only")
	})
	unheld := pod{"shop/unheld", "web", far, ""}
	start(t, m, unheld)

	m.Run(t, "config", "master", "network-policy=true")
	for _, p := range []pod{db, unheld} {
		// This set has only the pods whose link the enforcer knows.
		h.Eventually(t, func() error {
			return h.Has(m.Sh(t, p.unit, "nft list set bridge coven-policy sources-ip"), p.get(t, m).Status.PodIP+" . ")
		})
	}
	h.Equal(t, "a stranger reaches the database", strangers[1].reaches(t, m, database, "8080"), false)
	h.Equal(t, "a web pod from the time between does", unheld.reaches(t, m, database, "8080"), true)
	h.Equal(t, "the containers", m.Containers(t, near), containers)
}

func removesAll(t *testing.T, m *h.Model) {
	can, machine := asNode(t, m), m.Unit(t, far).Machine
	m.Kubectl(t, "delete", "pods", "--all-namespaces", "--field-selector", "spec.nodeName="+h.Node(far)+",metadata.namespace!=kube-system")
	m.Run(t, "remove-unit", far, "--no-prompt", "--keep-machine")
	h.Contains(t, can("list networkpolicies"), "no")
	h.Equal(t, "the machine has the table", hasTable(m, machine), false)
	h.Equal(t, "what is left", leftovers(t, m, machine), "")
}
