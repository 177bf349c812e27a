//go:build cluster

package policy

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"coven/shared/payload"
	h "coven/test/harness"
)

func TestMain(m *testing.M) { h.Main(m) }

// The master takes pods too, so two machines are enough.
const bundle = `
applications:
  master:
    charm: coven-master
    num_units: 1
    options: {register-with-taints: "", cni-backend: %s}
  worker:
    charm: coven-worker
    num_units: 1
relations:
  - ["master:kube-control", "worker:kube-control"]
`

const (
	// near is the database's unit, and far is the other.
	near, far = "master/0", "worker/0"
	service   = "coven-network-policy"
	hostPort  = "8099"
	nodePort  = "30099"
	// timedOut is what a toolbox says when its packets are dropped.
	timedOut = "no answer within"
)

// shop is a database that only the web tier of its own namespace may call.
const shop = `
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: other}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: pods, namespace: shop}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: pods, namespace: other}}
---
apiVersion: v1
kind: Service
metadata: {name: db, namespace: shop}
spec: {type: NodePort, ipFamilyPolicy: PreferDualStack, selector: {app: db}, ports: [{port: 80, targetPort: sql, nodePort: ` + nodePort + `}]}
`

const webOnly = `
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: web-only, namespace: shop}
spec:
  podSelector: {matchLabels: {app: db}}
  ingress:
    - from: [{podSelector: {matchLabels: {app: web}}}]
      ports: [{port: sql}]
`

// pod is a toolbox, named NAMESPACE/NAME. container has further fields of its container.
type pod struct{ name, app, unit, container string }

var (
	db = pod{"shop/db", "db", near, "ports: [{name: sql, containerPort: 8080, hostPort: " + hostPort + "}], " +
		"livenessProbe: {httpGet: {port: sql}, periodSeconds: 1, failureThreshold: 3, timeoutSeconds: 5}"}
	webs      = []pod{{"shop/web-near", "web", near, ""}, {"shop/web-far", "web", far, ""}}
	strangers = []pod{{"other/web-near", "web", near, ""}, {"other/web-far", "web", far, ""}}
)

func (p pod) split() (namespace, name string) {
	namespace, name, _ = strings.Cut(p.name, "/")
	return namespace, name
}

func (p pod) manifest() string {
	namespace, name := p.split()
	return fmt.Sprintf("---\n{apiVersion: v1, kind: Pod, metadata: {namespace: %s, name: %s, labels: {app: %s}}, spec: {nodeName: %s, restartPolicy: Never, "+
		"serviceAccountName: pods, containers: [{name: main, image: %q, %s}]}}\n", namespace, name, p.app, h.Node(p.unit), payload.ToolboxImage, p.container)
}

func (p pod) get(t *testing.T, m *h.Model) *corev1.Pod {
	t.Helper()
	namespace, name := p.split()
	got, err := m.Kube(t).CoreV1().Pods(namespace).Get(t.Context(), name, metav1.GetOptions{})
	h.Must(t, err)
	return got
}

func (p pod) await(t *testing.T, m *h.Model, phase corev1.PodPhase) (got *corev1.Pod) {
	t.Helper()
	h.Eventually(t, func() error { got = p.get(t, m); return h.Is("the phase of "+p.name, got.Status.Phase, phase) })
	return got
}

func (p pod) kubectl(t *testing.T, m *h.Model, verb string, args ...string) string {
	t.Helper()
	namespace, name := p.split()
	return m.Kubectl(t, append([]string{verb, "--namespace", namespace, "pod/" + name}, args...)...)
}

// inside runs one of the machine's programs in the pod's network namespace.
func (p pod) inside(m *h.Model, command string) h.Result {
	namespace, name := p.split()
	sandbox := "$(crictl pods -q --namespace " + namespace + " --name '^" + name + "$')"
	return m.TrySh(p.unit, "nsenter --net --target $(crictl inspectp -o go-template --template '{{.info.pid}}' "+sandbox+") "+command)
}

// reaches tells a call that is answered from one that times out. Any other end of it fails the test.
func (p pod) reaches(t *testing.T, m *h.Model, host, port string) bool {
	t.Helper()
	namespace, name := p.split()
	r := m.Try(nil, "kubectl", "exec", "--namespace", namespace, name, "--", "/toolbox", "get", "-timeout", "2s", "http://"+net.JoinHostPort(host, port))
	if r.Err() != nil && !strings.Contains(r.Output(), timedOut) {
		t.Fatalf("%s calls %s: %v", p.name, host, r.Err())
	}
	return r.Err() == nil
}

// comesTo waits until a call has a verdict.
func (p pod) comesTo(t *testing.T, m *h.Model, allowed bool, host, port string) {
	t.Helper()
	h.Eventually(t, func() error { return h.Is(p.name+" reaches "+host+":"+port, p.reaches(t, m, host, port), allowed) })
}

func start(t *testing.T, m *h.Model, pods ...pod) {
	t.Helper()
	var manifest string
	for _, p := range pods {
		manifest += p.manifest()
	}
	m.Apply(t, manifest)
	for _, p := range pods {
		p.await(t, m, corev1.PodRunning)
	}
}

// deploy makes the shop, and checks that anyone reaches the database before there is a policy.
func deploy(t *testing.T, backend string, flags ...string) *h.Model {
	m := h.Deploy(t, h.File(t, "policy.yaml", fmt.Sprintf(bundle, backend)), append(flags, h.OnlyAddons(t))...)
	m.Apply(t, shop)
	start(t, m, slices.Concat([]pod{db}, webs, strangers)...)
	for _, p := range strangers {
		p.comesTo(t, m, true, "db.shop", "80")
	}
	m.Apply(t, webOnly)
	return m
}

func dbAddress(t *testing.T, m *h.Model) string { return db.get(t, m).Status.PodIP }

// freeze stops a node's enforcer from hearing of anything, as a partition from the API would.
func freeze(t *testing.T, m *h.Model, unit string) (thaw func()) {
	signal := func(name string) { m.Sh(t, unit, "systemctl kill --kill-whom=main --signal="+name+" "+service) }
	signal("STOP")
	t.Cleanup(func() { signal("CONT") })
	return func() { signal("CONT") }
}
