//go:build cluster

package metrics

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"coven/shared/payload"
	"coven/shared/payload/build"
	h "coven/test/harness"
)

func TestMain(m *testing.M) { h.Main(m) }

const bundle = `
applications:
  master:
    charm: coven-master
    num_units: 1
    options: {enable-metrics: true}
  worker:
    charm: coven-worker
    num_units: 1
relations:
  - ["master:kube-control", "worker:kube-control"]
`

// A toolbox holds a few MiB, which is far from both of the targets.
const (
	idleTarget = 10000
	busyTarget = 10
	workload   = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - name: main
          image: ` + payload.ToolboxImage + `
          resources:
            requests: {memory: 1Mi}
`
	autoscaler = `
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: web}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  maxReplicas: 3
  metrics:
    - type: Resource
      resource:
        name: memory
        target: {type: Utilization, averageUtilization: %d}
`
)

func TestMetrics(t *testing.T) {
	// Deploy would build it, but a test has no network to fetch modules from.
	h.Built(t, build.Variant{With: []string{"metrics-server"}})
	file := h.File(t, "metrics.yaml", bundle)

	m := h.New(t)
	h.Contains(t, m.Fail(t, 1, "deploy", file, "--payload", h.Payload.Dir), "enable-metrics", "--with metrics-server")
	m.Run(t, "deploy", file, "--timeout", "5m")
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(m.Try(nil, "kubectl", "--", "logs", "-n", "kube-system", "-l", "k8s-app=metrics-server", "--tail=30").Output())
			t.Log(m.Try(nil, "kubectl", "--", "describe", "hpa/web", "apiservice/v1beta1.metrics.k8s.io").Output())
		}
	})
	m.Apply(t, workload)
	m.Apply(t, fmt.Sprintf(autoscaler, idleTarget))

	h.Step(t, "a replica serves on the master too", m, runsOnBothNodes)
	h.Step(t, "kubectl top answers", m, topAnswers)
	h.Step(t, "viewers may read, and others not", m, onlyViewersRead)
	h.Step(t, "an autoscaler scales", m, autoscalerScales)
}

func runsOnBothNodes(t *testing.T, m *h.Model) {
	m.Kubectl(t, "-n", "kube-system", "rollout", "status", "deployment/metrics-server", "--timeout=3m")
	nodes := m.Kubectl(t, "-n", "kube-system", "get", "pods", "-l", "k8s-app=metrics-server", "-o", "jsonpath={.items[*].spec.nodeName}")
	h.Contains(t, nodes, "master-0", "worker-0")
}

// top waits until "kubectl top" has a line for each of the patterns.
func top(t *testing.T, m *h.Model, args string, lines ...string) {
	t.Helper()
	var out string
	h.Eventually(t, func() error {
		out = m.Try(nil, strings.Fields("kubectl -- top "+args)...).Output()
		for _, line := range lines {
			if !regexp.MustCompile("(?m)^" + line).MatchString(out) {
				return fmt.Errorf("no line like %s in:\n%s", line, out)
			}
		}
		return nil
	})
	t.Logf("kubectl top %s\n%s", args, out)
}

func topAnswers(t *testing.T, m *h.Model) {
	const cpu, memory = ` +[1-9]\d*m`, ` +[1-9]\d*Mi`
	top(t, m, "nodes", `master-0`+cpu+` +\d+%`+memory, `worker-0`+cpu+` +\d+%`+memory)
	top(t, m, "pods -A", `kube-system +kube-apiserver-master-0`+cpu+memory, `default +web-\S+ +\d+m +\d+Mi`)
}

func onlyViewersRead(t *testing.T, m *h.Model) {
	read := []string{"kubectl", "--", "get", "pods.metrics.k8s.io", "--as", "ann"}
	h.Contains(t, m.Fail(t, 1, read...), "Forbidden")
	m.Kubectl(t, "create", "rolebinding", "ann", "--clusterrole", "view", "--user", "ann")
	h.Eventually(t, func() error { return h.Has(m.Try(nil, read...).Stdout, "web-") })
}

func autoscalerScales(t *testing.T, m *h.Model) {
	var status autoscalingv2.HorizontalPodAutoscalerStatus
	h.Eventually(t, func() error {
		hpa, err := m.Kube(t).AutoscalingV2().HorizontalPodAutoscalers("default").Get(t.Context(), "web", metav1.GetOptions{})
		if err != nil {
			return err
		}
		if status = hpa.Status; len(status.CurrentMetrics) == 0 || status.CurrentMetrics[0].Resource == nil {
			return fmt.Errorf("the autoscaler has measured nothing: %+v", status)
		}
		return nil
	})
	t.Logf("a replica holds %s bytes", status.CurrentMetrics[0].Resource.Current.AverageValue)
	h.Equal(t, "the replicas wanted below the target", status.DesiredReplicas, 1)

	m.Apply(t, fmt.Sprintf(autoscaler, busyTarget))
	took := h.Eventually(t, func() error {
		return h.Is("the ready replicas above the target", m.Kubectl(t, "get", "deployment", "web", "-o", "jsonpath={.status.readyReplicas}"), "3")
	})
	t.Logf("scaled from 1 to 3 in %.0f s", took.Seconds())
}
