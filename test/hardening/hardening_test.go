//go:build cluster

package hardening

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"coven/shared/catalog"
	"coven/shared/payload"
	h "coven/test/harness"
)

func TestMain(m *testing.M) { h.Main(m) }

const bundle = `applications:
  master: {charm: coven-master, num_units: 1}
  worker: {charm: coven-worker, num_units: 1}
relations: [["master:kube-control", "worker:kube-control"]]`

func TestNewCluster(t *testing.T) {
	m := h.Deploy(t, h.File(t, "bundle.yaml", bundle))
	t.Run("each default has its effect", func(t *testing.T) {
		for _, e := range effects() {
			expect(t, m, master, e.name, e.script, e.hardened)
		}
		pod := m.Kubectl(t, "get", "pods", "-n", "kube-system", "-l", "k8s-app=metrics-server", "-o", "jsonpath={.items[0].status.podIP}") + ":10250"
		expect(t, m, master, "metrics-server's TLS 1.2", shakesHands(pod, aead), "no")
		expect(t, m, master, "metrics-server's TLS 1.3", "curl -sk https://"+pod+"/livez", "ok")
	})
	t.Run("only root reads the node's files", func(t *testing.T) { privateFiles(t, m) })
	t.Run("the audit log has who did what, and no content or noise", func(t *testing.T) { audits(t, m) })
	t.Run("pods cannot take what is reserved", func(t *testing.T) { reserves(t, m) })
	h.Step(t, "a shutdown ends the pods first", m, shutsDown)
	h.Step(t, "cis is applied", m, func(t *testing.T, m *h.Model) {
		m.Run(t, "config", "master", "profile=cis", "--timeout", "5m")
		m.Settle(t)
	})
	t.Run("cis enforces", func(t *testing.T) { enforces(t, m) })
	t.Run("the add-ons start anew and serve under cis", func(t *testing.T) { addonsServe(t, m) })
	t.Run("a lower profile needs a yes", func(t *testing.T) {
		h.Contains(t, m.Fail(t, 1, "config", "master", "profile=none"), "stop enforcing Pod Security", "switch off auditing")
	})
	t.Run("ended pods are collected", func(t *testing.T) { collects(t, m) })
}

func audits(t *testing.T, m *h.Model) {
	const word = "never-in-the-log"
	m.Kubectl(t, "create", "secret", "generic", "audited", "--from-literal=word="+word)
	m.Kubectl(t, "get", "secret", "audited")
	user := m.Kubectl(t, "auth", "whoami", "-o", "jsonpath={.status.userInfo.username}")
	log := m.Sh(t, master, "cat "+catalog.AuditLog)
	var verbs []string
	for line := range strings.Lines(log) {
		var e struct {
			Level, Verb, RequestURI string
			User                    struct {
				Username string
				Groups   []string
			}
			ObjectRef struct{ Resource, Name string }
		}
		// The API server may be writing the last line.
		if json.Unmarshal([]byte(line), &e) != nil {
			continue
		}
		if e.ObjectRef.Name == "audited" && e.User.Username == user && slices.Contains(e.User.Groups, "system:authenticated") {
			verbs = append(verbs, e.Verb)
		}
		if e.Level != "Metadata" || strings.HasPrefix(e.RequestURI, "/readyz") || e.ObjectRef.Resource == "leases" && e.Verb == "update" {
			t.Fatalf("the log has %s", line)
		}
	}
	h.Equal(t, "what "+user+" did to the Secret", strings.Join(verbs, " "), "create get")
	h.Equal(t, "the log has a Secret's content", strings.Contains(log, word) || strings.Contains(log, "requestObject") || strings.Contains(log, "responseObject"), false)

	const idle = 20 * time.Second
	before := m.Sh(t, master, "wc -l <"+catalog.AuditLog)
	time.Sleep(idle)
	since := m.Sh(t, master, "tail -n +$(("+before+"+1)) "+catalog.AuditLog)
	t.Logf("in %s at rest the log grew by %d bytes", idle, len(since))
	if strings.Count(since, "\n") > 20 {
		t.Errorf("at rest it logs more than a line a second:\n%s", since)
	}
}

func reserves(t *testing.T, m *h.Model) {
	node, err := m.Kube(t).CoreV1().Nodes().Get(t.Context(), h.Node(worker), metav1.GetOptions{})
	h.Must(t, err)
	capacity, allocatable := node.Status.Capacity, node.Status.Allocatable
	limit, err := strconv.ParseInt(m.Sh(t, worker, "cat /sys/fs/cgroup/kubepods.slice/memory.max 2>/dev/null || cat /sys/fs/cgroup/memory/kubepods.slice/memory.limit_in_bytes"), 10, 64)
	h.Must(t, err)
	kept := capacity.Memory().Value() - limit
	t.Logf("of %s CPUs and %s, pods may request %s and %s, and the kernel keeps them from %d MiB", capacity.Cpu(), capacity.Memory(), allocatable.Cpu(), allocatable.Memory(), kept>>20)
	h.Equal(t, "the kernel keeps at least 320 MiB from the pods, and at most a third", kept >= 320<<20 && kept <= capacity.Memory().Value()/3, true)
	h.Equal(t, "some CPU is reserved", allocatable.Cpu().Cmp(*capacity.Cpu()), -1)
}

// powerOff shuts a unit's machine down from within, and returns the machine once it is off.
func powerOff(t *testing.T, m *h.Model, unit string) string {
	machine := m.Unit(t, unit).Machine
	m.Sh(t, unit, "systemd-run -q --on-active=100ms --timer-property=AccuracySec=1ms systemctl poweroff")
	t.Logf("%s was off after %s", unit, h.Eventually(t, func() error { return h.Is("it runs", m.TrySh(machine, "true").Code == 0, false) }))
	return machine
}

func shutsDown(t *testing.T, m *h.Model) {
	m.Pod(t, "tenant", h.Node(worker))
	machine := powerOff(t, m, worker)
	// The toolbox exits with 0 only on SIGTERM, and only the kubelet can have reported that.
	if phase := m.Kubectl(t, "get", "pod", "tenant", "-o", "jsonpath={.status.phase}"); phase != "Succeeded" {
		t.Errorf("the pod has not ended well:\n%s", m.Kubectl(t, "get", "pod", "tenant", "-o", "yaml"))
	}
	m.Run(t, "machine", "start", machine)
	// The control plane's own pods are ended too, and must come back.
	m.Run(t, "machine", "start", powerOff(t, m, master))
	h.Eventually(t, func() error { return h.Is("the nodes", m.Nodes(t), "master-0 worker-0") })
	m.Settle(t)
	h.Eventually(t, func() error {
		return h.Is("the static pods", m.Kubectl(t, "get", "pods", "-n", "kube-system", "-l", "tier=control-plane", "-o", "jsonpath={.items[*].status.phase}"), "Running Running Running Running")
	})
}

func enforces(t *testing.T, m *h.Model) {
	expect(t, m, master, "a pod on the host's network", admits("default", hostNetwork), `violates PodSecurity "baseline`)
	expect(t, m, master, "an ordinary pod", admits("default", ""), `would violate PodSecurity "restricted created`)
	m.Kubectl(t, "create", "namespace", "trusted")
	m.Kubectl(t, "label", "namespace", "trusted", "pod-security.kubernetes.io/enforce=privileged", "pod-security.kubernetes.io/warn=privileged")
	h.Eventually(t, func() error {
		return h.Is("such a pod in a labelled namespace", m.Sh(t, master, admits("trusted", hostNetwork)), "created")
	})
	h.Contains(t, m.Try(strings.NewReader(`{apiVersion: v1, kind: Service, metadata: {name: trial}, spec: {externalIPs: [192.0.2.1], ports: [{port: 80}]}}`),
		"kubectl", "--", "create", "--dry-run=server", "-f", "-").Output(), "Use of external IPs is denied")
	m.Pod(t, "filtered", h.Node(worker))
	h.Contains(t, m.Kubectl(t, "exec", "filtered", "--", "/toolbox", "cat", "/proc/1/status"), "Seccomp:\t2")
	h.Contains(t, m.Kubectl(t, "get", "--raw", "/metrics"), `apiserver_admission_controller_admission_duration_seconds_count{name="EventRateLimit"`)
}

// addonsServe deletes the add-ons' pods, since admission and seccomp apply only to new ones.
func addonsServe(t *testing.T, m *h.Model) {
	for _, label := range []string{"k8s-app", "app=metallb"} {
		h.Contains(t, m.Kubectl(t, "delete", "pods", "--all-namespaces", "-l", label, "--timeout=2m"), "deleted")
	}
	for line := range strings.Lines(m.Kubectl(t, "get", "deployments,daemonsets", "-A", "--no-headers", "-o", "custom-columns=:metadata.namespace,:kind,:metadata.name")) {
		f := strings.Fields(line)
		t.Log(m.Kubectl(t, "rollout", "status", "--timeout=2m", "-n", f[0], f[1]+"/"+f[2]))
	}
	m.Apply(t, fmt.Sprintf(`
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: keeper}, spec: {volumes: [{name: data, persistentVolumeClaim: {claimName: data}}],
  containers: [{name: main, image: %q, volumeMounts: [{name: data, mountPath: /data}]}]}}`, payload.ToolboxImage))
	m.Kubectl(t, "wait", "--for=condition=Ready", "--timeout=2m", "pod/keeper")
	m.Kubectl(t, "exec", "keeper", "--", "/toolbox", "write", "/data/file", "1000")
	m.Kubectl(t, "exec", "keeper", "--", "/toolbox", "lookup", "kubernetes.default.svc.cluster.local")
	h.Eventually(t, func() error { return m.Try(nil, "kubectl", "--", "top", "nodes").Err() })
	m.Settle(t)
	h.Equal(t, "pods that were refused", m.Kubectl(t, "get", "events", "-A", "--field-selector", "reason=FailedCreate", "-o", "jsonpath={.items[*].message}"), "")
	for _, unit := range []string{master, worker} {
		h.Equal(t, "the conditions of "+unit, fmt.Sprint(m.Unit(t, unit).Conditions), "[]")
	}
}

func collects(t *testing.T, m *h.Model) {
	const threshold = 1000
	pods := m.Kube(t).CoreV1().Pods("kube-system")
	var group errgroup.Group
	group.SetLimit(8)
	for i := range threshold + 10 {
		group.Go(func() error {
			pod, err := pods.Create(t.Context(), &corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("ended-", i)},
				Spec:       corev1.PodSpec{SchedulerName: "nobody", Containers: []corev1.Container{{Name: "main", Image: payload.ToolboxImage}}},
			}, metav1.CreateOptions{})
			if err == nil {
				pod.Status.Phase = corev1.PodSucceeded
				_, err = pods.UpdateStatus(t.Context(), pod, metav1.UpdateOptions{})
			}
			return err
		})
	}
	h.Must(t, group.Wait())
	h.Eventually(t, func() error {
		time.Sleep(2 * time.Second)
		ended, err := m.Kube(t).CoreV1().Pods("").List(t.Context(), metav1.ListOptions{FieldSelector: "status.phase!=Running,status.phase!=Pending"})
		if err != nil {
			return err
		}
		return h.Is("ended pods", len(ended.Items), threshold)
	})
}
