//go:build cluster

package metrics

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"coven/shared/host"
	"coven/shared/payload"
	h "coven/test/harness"
)

func TestMain(m *testing.M) { h.Main(m) }

const bundle = `
applications:
  master:
    charm: coven-master
    num_units: 1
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
	m := h.Deploy(t, h.File(t, "metrics.yaml", bundle), h.OnlyAddons(t, "metrics-server"))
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
	h.Step(t, "the API verifies its certificate", m, certificateIsVerified)
}

func TestAPartIsAddedToARunningCluster(t *testing.T) {
	m := h.Deploy(t, h.File(t, "plain.yaml", bundle), h.OnlyAddons(t))
	m.Apply(t, workload)
	m.Kubectl(t, "rollout", "status", "deployment/web", "--timeout=2m")

	h.Step(t, "the operator's own metrics-server is left alone", m, leavesTheirsAlone)
	h.Step(t, "the option adds the part and restarts nothing", m, addsThePart)
	h.Step(t, "a replica serves on the master too", m, runsOnBothNodes)
	h.Step(t, "kubectl top answers", m, topAnswers)
	h.Step(t, "a failed add-on goes back alone", m, goesBackAlone)
	h.Step(t, "turning it off deletes it", m, turnsOff)
}

// workerHas reports whether the worker was sent metrics-server's image.
func workerHas(t *testing.T, m *h.Model) bool {
	return strings.Contains(m.Sh(t, "worker/0", "ls "+host.PayloadDir(h.Payload.ID)+"/images; crictl images"), "metrics-server")
}

func leavesTheirsAlone(t *testing.T, m *h.Model) {
	h.Equal(t, "the worker has the image while the add-on is off", workerHas(t, m), false)
	m.Kubectl(t, "-n", "kube-system", "create", "deployment", "metrics-server", "--image", payload.ToolboxImage, "--replicas", "0")
	h.Contains(t, m.Fail(t, 1, "config", "master", "enable-metrics=true"), "Deployment kube-system/metrics-server exists, and is not Coven's")
	m.Run(t, "rollback", "--no-prompt")
	h.Equal(t, "their image", m.Kubectl(t, "-n", "kube-system", "get", "deployment", "metrics-server", "-o", "jsonpath={..image}"), payload.ToolboxImage)
	m.Kubectl(t, "-n", "kube-system", "delete", "deployment", "metrics-server")
}

func certificateIsVerified(t *testing.T, m *h.Model) {
	h.Equal(t, "skipping the check", m.Kubectl(t, "get", "apiservice", "v1beta1.metrics.k8s.io", "-o", "jsonpath={.spec.insecureSkipTLSVerify}"), "")
	m.Kubectl(t, "-n", "kube-system", "delete", "secret", "metrics-server-tls")
	h.Eventually(t, func() error {
		return h.Has(m.Try(nil, "kubectl", "--", "-n", "kube-system", "get", "secret", "metrics-server-tls", "-o", "jsonpath={.data}").Stdout, "tls.key")
	})
	// Pods that make their own certificates are refused.
	patch := h.File(t, "own.yaml", "{kind: Deployment, name: metrics-server, merge: {spec: {template: {spec: {volumes: [{name: certificates, secret: null, emptyDir: {}}]}}}}}")
	m.Run(t, "config", "master", "addon-patches=@"+patch, "--no-wait")
	h.Eventually(t, func() error {
		return h.Has(m.Try(nil, "status").Stdout, "the API cannot reach v1beta1.metrics.k8s.io", "failed to verify certificate")
	})
}

// otherPods lists every pod but metrics-server's, with its containers.
func otherPods(t *testing.T, m *h.Model) string {
	return m.Kubectl(t, "get", "pods", "-A", "-l", "k8s-app!=metrics-server", "-o",
		`jsonpath={range .items[*]}{.metadata.name} {.status.containerStatuses[*].containerID}{"\n"}{end}`)
}

func addsThePart(t *testing.T, m *h.Model) {
	services := func() string {
		const script = "systemctl show -p InvocationID kubelet containerd; ls " + host.PayloadsDir
		return m.Sh(t, "master/0", script) + m.Sh(t, "worker/0", script)
	}
	pods, running := otherPods(t, m), services()
	h.Contains(t, m.Run(t, "config", "master", "enable-metrics=true", "--dry-run"), "Deployment kube-system/metrics-server")
	m.Run(t, "config", "master", "enable-metrics=true")
	h.Equal(t, "the other pods", otherPods(t, m), pods)
	h.Equal(t, "the services and the payloads", services(), running)
	h.Equal(t, "the worker has the image", workerHas(t, m), true)
}

func goesBackAlone(t *testing.T, m *h.Model) {
	patches := h.File(t, "patches.yaml", `{kind: ConfigMap, name: coredns, merge: {data: {Corefile: ".:53 {\n  nosuchplugin\n}\n"}}}
---
{kind: Deployment, name: metrics-server, merge: {spec: {template: {metadata: {annotations: {tried: kept}}}}}}`)
	h.Contains(t, m.Fail(t, 1, "config", "master", "addon-patches=@"+patches), "only coredns went back", "nosuchplugin")
	annotation := func() string {
		return m.Kubectl(t, "-n", "kube-system", "get", "deployment", "metrics-server", "-o", "jsonpath={.spec.template.metadata.annotations.tried}")
	}
	m.Kubectl(t, "-n", "kube-system", "rollout", "status", "deployment/coredns", "--timeout=2m")
	m.Kubectl(t, "-n", "kube-system", "rollout", "status", "deployment/metrics-server", "--timeout=3m")
	h.Throughout(t, 10*time.Second, func() error { return h.Is("the patch of metrics-server", annotation(), "kept") })
	if live := m.Kubectl(t, "-n", "kube-system", "get", "configmap", "coredns", "-o", "jsonpath={.data}"); strings.Contains(live, "nosuchplugin") {
		t.Errorf("the Corefile stays: %s", live)
	}
	m.Run(t, "rollback", "--no-prompt")
	h.Equal(t, "the patch of metrics-server after a rollback", annotation(), "")
}

func turnsOff(t *testing.T, m *h.Model) {
	m.Run(t, "config", "master", "enable-metrics=false", "--no-prompt")
	h.Contains(t, m.Fail(t, 1, "kubectl", "--", "-n", "kube-system", "get", "deployment", "metrics-server"), "NotFound")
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
