//go:build cluster

package hardening

import (
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"coven/shared/payload"
	h "coven/test/harness"
)

const ownFiles = `
admission.yaml: |
  apiVersion: apiserver.config.k8s.io/v1
  kind: AdmissionConfiguration
  plugins: [{name: PodNodeSelector, path: selector.yaml}]
selector.yaml: "podNodeSelectorPluginConfig: {kube-public: pool=own}"
scheduler.yaml: |
  apiVersion: kubescheduler.config.k8s.io/v1
  kind: KubeSchedulerConfiguration
  clientConnection: {kubeconfig: /etc/kubernetes/scheduler.conf}
`

// A cluster with no profile lacks every effect, which shows that each can be told apart.
// It then gets a profile together with options that would clash with it.
func TestFromNoProfile(t *testing.T) {
	m := h.Deploy(t, h.File(t, "bundle.yaml", `applications: {master: {charm: coven-master, num_units: 1, options: {profile: none, register-with-taints: ""}}}`), h.OnlyAddons(t))
	t.Run("no default has an effect", func(t *testing.T) {
		for _, e := range effects() {
			expect(t, m, master, e.name, e.script, e.plain)
		}
	})
	t.Run("only root reads the node's files", func(t *testing.T) { privateFiles(t, m) })
	t.Run("a node that is too full for the reservation is drained", func(t *testing.T) { plansDrain(t, m) })
	h.Step(t, "the operator's options win", m, func(t *testing.T, m *h.Model) {
		m.Run(t, "config", "master", "--timeout", "5m", "profile=cis", "extra-files=@"+h.File(t, "files.yaml", ownFiles),
			"api-extra-args=oidc-issuer-url=https://127.0.0.1:1 oidc-client-id=k8s admission-control-config-file=/etc/kubernetes/extra/admission.yaml tls-min-version=VersionTLS13",
			"enable-admission-plugins=PodNodeSelector", "disable-admission-plugins=DenyServiceExternalIPs",
			"controller-manager-extra-args=profiling=true", "scheduler-extra-args=config=/etc/kubernetes/extra/scheduler.yaml",
			"etcd-extra-args=cipher-suites=TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256",
			"kubelet-extra-config={podPidsLimit: 40, shutdownGracePeriod: 5s, kubeReserved: {cpu: 10m}}")
		// Whether the restarted kubelet still reaches the API server that stops is a matter of timing.
		t.Log("the agent had to stop the old etcd: ", strings.Contains(m.Run(t, "debug-log", "--replay", "--no-tail"), "stop the old etcd"))
		for _, c := range [][3]string{
			{"anonymous /version, beside flags for OIDC", anonymous("/version"), "200"},
			{"the API server's TLS 1.2", shakesHands("127.0.0.1:6443", aead), "no"},
			{"etcd's TLS 1.2", shakesHands("127.0.0.1:2379", aead), "yes"},
			{"the controller manager's profiling", answers(10257, "/debug/pprof/heap"), "yes"},
			{"the scheduler's profiling", answers(10259, "/debug/pprof/heap"), "no"},
			{"Pod Security", admits("default", hostNetwork), `violates PodSecurity "baseline`},
			{"the operator's plugin", kubectl + " run trial -n kube-public --image none --dry-run=server -o jsonpath={.spec.nodeSelector.pool} 2>/dev/null", "own"},
		} {
			expect(t, m, master, c[0], c[1], c[2])
		}
	})
	t.Run("a pod cannot start more processes than its limit", func(t *testing.T) { limitsProcesses(t, m) })
}

func plansDrain(t *testing.T, m *h.Model) {
	plan := func() string { return m.Run(t, "apply-defaults", "--dry-run") }
	roomy := plan()
	h.Contains(t, roomy, "profile", "kubelet", "kube-apiserver")
	h.Equal(t, "a node with room is drained", strings.Contains(roomy, "drain"), false)

	node, err := m.Kube(t).CoreV1().Nodes().Get(t.Context(), h.Node(master), metav1.GetOptions{})
	h.Must(t, err)
	// The cluster's own pods request 202 MiB, which leaves less than any machine reserves.
	m.Apply(t, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: large}, spec: {containers: [{name: main, image: %q, resources: {requests: {memory: %d}}}]}}`,
		payload.ToolboxImage, node.Status.Allocatable.Memory().Value()-300<<20))
	defer m.Kubectl(t, "delete", "pod", "large")
	m.Kubectl(t, "wait", "--for=condition=Ready", "--timeout=1m", "pod/large")
	h.Contains(t, plan(), "drain", "the new reservation leaves")
}

// limitsProcesses uses the operator's low limit. The machines share one kernel, and the default would take much of it.
func limitsProcesses(t *testing.T, m *h.Model) {
	var volumes, mounts []string
	for dir := range strings.FieldsSeq(m.Sh(t, master, "cd /; ls -d usr lib*")) {
		volumes = append(volumes, fmt.Sprintf("{name: %s, hostPath: {path: /%[1]s}}", dir))
		mounts = append(mounts, fmt.Sprintf("{name: %s, mountPath: /%[1]s, readOnly: true}", dir))
	}
	m.Apply(t, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: forks, namespace: kube-system}, spec: {restartPolicy: Never, volumes: [%s],
		containers: [{name: main, image: %q, volumeMounts: [%s], command: [/usr/bin/dash, -c, 'for n in $(/usr/bin/seq 60); do /usr/bin/sleep 30 & echo started $n; done']}]}}`,
		strings.Join(volumes, ", "), payload.ToolboxImage, strings.Join(mounts, ", ")))
	h.Eventually(t, func() error {
		log := m.Try(nil, "kubectl", "--", "logs", "-n", "kube-system", "forks").Output()
		if strings.Contains(log, "started 40") {
			t.Fatalf("the pod has passed its limit:\n%s", log)
		}
		return h.Has(log, "started 30", "Cannot fork")
	})
}
