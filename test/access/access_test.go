//go:build cluster

package access

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"coven/shared/catalog"
	"coven/shared/pki"
	h "coven/test/harness"
)

const bundle = `applications:
  master:
    charm: coven-master
    num_units: 1
    options:
      metrics-readers: first
  worker: {charm: coven-worker, num_units: 1}
  e2e: {charm: coven-e2e, num_units: 1}
relations:
- [master:kube-control, worker:kube-control]
- [master:kube-control, e2e:kube-control]
`

func TestAccessIsGivenAndTakenBack(t *testing.T) {
	t.Setenv("COVEN_OPERATOR", "olga")
	m := h.Deploy(t, h.File(t, "bundle.yaml", bundle), h.OnlyAddons(t))
	m.Kubectl(t, "create", "namespace", "web")
	processes := m.Sh(t, "master/0", "pidof kube-apiserver kubelet")
	for _, step := range []struct {
		name string
		run  func(*testing.T, *h.Model)
	}{
		{"each role has its rights", givesRoles},
		{"a removed user loses requests and streams, and the name passes nothing on", removesUser},
		{"the API server needs no agent", needsNoAgent},
		{"operators have names, and can be removed", removesOperator},
		{"a reader's name passes nothing on", removesReader},
		{"the API server's test agrees with the agent's", agreesOnRemoved},
		{"the e2e unit is an administrator only during a run", limitsTester},
		{"a removed node can no longer read", removesNode},
		{"the history says who did what", tellsHistory},
	} {
		t.Run(step.name, func(t *testing.T) { step.run(t, m) })
	}
	h.Equal(t, "the API server's and the kubelet's processes", m.Sh(t, "master/0", "pidof kube-apiserver kubelet"), processes)
}

func givesRoles(t *testing.T, m *h.Model) {
	viewer, editor := addUser(t, m, "vera", "--role", "view"), addUser(t, m, "ed", "--role", "edit", "--namespace", "web")
	check(t, "the viewer reads", viewer.read("default"))
	check(t, "the viewer writes", refused(viewer.write("default")))
	check(t, "the editor writes", editor.write("web"))
	check(t, "the editor reads elsewhere", refused(editor.read("default")))
	users := m.Run(t, "users")
	hasLine(t, users, "ed", "edit", "web", editor.name(t), "olga")
	hasLine(t, m.Sh(t, "master/0", "grep -F coven:user:ed: "+catalog.AuditLog), `"username":"`+editor.name(t), `"verb":"create"`, `"resource":"configmaps"`)

	cert, err := pki.Parse(string(holderOf(t, m.Run(t, "kubeconfig", "--user", "vera", "--ttl", "2h")).config.CertData))
	h.Must(t, err)
	check(t, "the kubeconfig's life", h.Is("hours", time.Until(cert.NotAfter).Round(time.Hour), 2*time.Hour))
	h.Contains(t, m.Fail(t, 2, "add-user", "mallory", "--role", "view", "--group", "system:masters"), "the cluster's own")
	h.Contains(t, m.Fail(t, 1, "run", "master/0", "add-user", "name=mallory", "role=view", "group=system:masters"), "the cluster's own")
	h.Contains(t, m.Fail(t, 1, "add-user", "nina", "--role", "edit", "--namespace", "nowhere"), "no namespace nowhere")
	h.Contains(t, m.Fail(t, 1, "add-user", "vera", "--role", "admin"), "exists, with other rights")
	h.Contains(t, m.Fail(t, 1, "kubeconfig", "--user", "vero"), "no user", "vera")

	m.Kubectl(t, "delete", "rolebinding", "-n", "web", "coven:users:edit")
	h.Eventually(t, func() error { return editor.write("web") })
	h.Contains(t, m.Run(t, "run", "master/0", "remove-user", "name=ed"), "removed")
	h.Eventually(t, func() error {
		return h.Is("bindings", m.Kubectl(t, "get", "rolebinding", "-n", "web", "-o", "name"), "")
	})
}

// askKubelet calls worker/0's kubelet directly, which asks the API server about the caller.
func askKubelet(t *testing.T, address string, c caller) (status int) {
	t.Helper()
	client, err := rest.HTTPClientFor(&rest.Config{TLSClientConfig: rest.TLSClientConfig{CAData: c.config.CAData, CertData: c.config.CertData, KeyData: c.config.KeyData}})
	h.Must(t, err)
	answer, err := client.Get(fmt.Sprintf("https://%s:%d/pods", address, catalog.KubeletPort))
	h.Must(t, err)
	defer answer.Body.Close()
	return answer.StatusCode
}

// shell runs a command in a pod that waits for its input, and returns a channel that is closed when the session ends.
func shell(t *testing.T, m *h.Model, kubeconfig, pod string) <-chan struct{} {
	t.Helper()
	cmd := m.Command(t.Context(), "kubectl", "--", "--kubeconfig", h.File(t, "kubeconfig", kubeconfig), "exec", "-i", pod, "--", "/toolbox", "cat")
	in, err := cmd.StdinPipe()
	h.Must(t, err)
	out, err := cmd.StdoutPipe()
	h.Must(t, err)
	h.Must(t, cmd.Start())
	_, err = io.WriteString(in, "x")
	h.Must(t, err)
	_, err = io.ReadFull(out, make([]byte, 1))
	h.Must(t, err)
	ended := make(chan struct{})
	go func() { defer close(ended); _ = cmd.Wait() }()
	return ended
}

func removesUser(t *testing.T, m *h.Model) {
	m.Pod(t, "shell", "worker-0")
	worker := m.Unit(t, "worker/0").Address.String()
	m.Kubectl(t, "create", "clusterrolebinding", "developers", "--clusterrole=edit", "--group=developers")

	// With no stream open, a removal disturbs nobody.
	quiet, bystander := addUser(t, m, "quiet", "--role", "view"), holderOf(t, m.Run(t, "kubeconfig", "--user", "vera")).watch(t, "default")
	check(t, "the user reads", quiet.read("default"))
	m.Run(t, "remove-user", "quiet")
	check(t, "the user reads at once after the command", refused(quiet.read("default"), "was removed"))
	h.Throughout(t, 6*time.Second, func() error { return h.Is("a bystander's watch has ended", hasEnded(bystander) == nil, false) })

	alice := addUser(t, m, "alice", "--role", "cluster-admin", "--group", "developers")
	m.Kubectl(t, "create", "clusterrolebinding", "by-hand", "--clusterrole=edit", "--user="+alice.name(t))
	watch, session := alice.watch(t, "default"), shell(t, m, m.Run(t, "kubeconfig", "--user", "alice"), "shell")
	h.Equal(t, "the kubelet's answer", askKubelet(t, worker, alice), http.StatusOK)
	connections := func() string {
		return m.Sh(t, "master/0", "ss -Htn state established sport = :6443 dst "+worker+" | awk '{print $4}' | sort")
	}
	before, began := connections(), time.Now()
	m.Run(t, "remove-user", "alice")
	inTime(t, "reads are refused", began, func() error { return refused(alice.read("default"), "alice", "was removed") })
	inTime(t, "writes are refused", began, func() error { return refused(alice.write("default"), "was removed") })
	inTime(t, "the watch ends", began, func() error { return hasEnded(watch) })
	inTime(t, "the exec session ends", began, func() error { return hasEnded(session) })
	inTime(t, "the kubelet refuses", began, func() error { return h.Is("status", askKubelet(t, worker, alice), http.StatusForbidden) })
	// The worker's probes come and go, but its kubelet's connection lasts.
	after := strings.Fields(connections())
	if !slices.ContainsFunc(strings.Fields(before), func(c string) bool { return slices.Contains(after, c) }) {
		t.Errorf("the worker had the connections %q, and now has %q", before, after)
	}
	h.Contains(t, m.Fail(t, 1, "kubeconfig", "--user", "alice"), "was removed")

	again := addUser(t, m, "alice", "--role", "view")
	check(t, "the new user reads", again.read("default"))
	check(t, "the new user writes by the old one's binding", refused(again.write("default")))
	check(t, "the old user reads", refused(alice.read("default"), "was removed"))
}

func needsNoAgent(t *testing.T, m *h.Model) {
	stays, goes := holderOf(t, m.Run(t, "kubeconfig", "--user", "vera")), addUser(t, m, "gone", "--role", "view", "--group", "developers")
	m.Run(t, "remove-user", "gone")
	m.Sh(t, "master/0", "systemctl stop coven-master")
	defer m.Settle(t)
	defer m.Sh(t, "master/0", "systemctl start coven-master")
	check(t, "a user reads", stays.read("default"))
	err := goes.read("web")
	t.Logf("the removed user gets: %v", err)
	if err == nil {
		t.Error("the removed user reads while the agent is stopped")
	}
}

func removesOperator(t *testing.T, m *h.Model) {
	other := takeOver(t, m, "", "--name", "oscar")
	oscar := holderOf(t, other.Run(t, "kubeconfig"))
	h.Contains(t, oscar.name(t), "coven:operator:oscar:")
	check(t, "the operator writes", oscar.write("default"))
	other.Run(t, "add-user", "friend", "--role", "view")
	list := m.Run(t, "operators")
	hasLine(t, list, "olga", "(you)")
	hasLine(t, list, "oscar", "by root", "add user friend")

	began := time.Now()
	m.Run(t, "remove-operator", "oscar")
	inTime(t, "reads are refused", began, func() error { return refused(oscar.read("default"), "oscar", "was removed") })
	check(t, "the operator writes", refused(oscar.write("default"), "was removed"))
	h.Contains(t, other.Fail(t, 1, "status"), "operator oscar was removed", "by olga")
	hasLine(t, m.Run(t, "operators", "--all"), "oscar", "removed", "by olga")

	lost := holderOf(t, m.Run(t, "kubeconfig", "--ttl", "1h"))
	check(t, "the first operator reads", lost.read("default"))
	h.Contains(t, m.Sh(t, "master/0", "kubectl --kubeconfig /etc/kubernetes/admin.conf get nodes"), "master-0")
}

func removesReader(t *testing.T, m *h.Model) {
	reader := func() caller {
		dir := t.TempDir()
		m.Run(t, "monitoring", "config", dir, "--reader", "first")
		config := rest.AnonymousClientConfig(m.Kube(t).Config)
		keys, _ := filepath.Glob(filepath.Join(dir, "*.key"))
		h.Equal(t, "keys", len(keys), 1)
		var err error
		config.KeyData, err = os.ReadFile(keys[0])
		h.Must(t, err)
		config.CertData, err = os.ReadFile(strings.TrimSuffix(keys[0], ".key") + ".crt")
		h.Must(t, err)
		return callerOf(t, config)
	}
	scrape := func(c caller) error { return c.RESTClient().Get().AbsPath("/metrics/slis").Do(t.Context()).Error() }
	old := reader()
	check(t, "the reader scrapes", scrape(old))
	m.Run(t, "config", "master", "metrics-readers=second", "--no-wait", "--no-prompt")
	m.Run(t, "config", "master", "metrics-readers=first", "--no-wait", "--no-prompt")
	fresh := reader()
	h.Eventually(t, func() error { return scrape(fresh) })
	check(t, "the old certificate scrapes", refused(scrape(old), "was removed"))
}

// unitCaller holds a certificate of a unit's state folder.
func unitCaller(t *testing.T, m *h.Model, unit, purpose string) caller {
	t.Helper()
	var stored struct{ Data pki.Credential }
	h.Must(t, json.Unmarshal([]byte(m.Sh(t, unit, "cat /var/lib/coven/*/credentials/"+purpose+".json")), &stored))
	config := rest.AnonymousClientConfig(m.Kube(t).Config)
	config.CertData, config.KeyData, config.Timeout = []byte(stored.Data.Certificate), []byte(stored.Data.Key), 0
	return callerOf(t, config)
}

func limitsTester(t *testing.T, m *h.Model) {
	tester := unitCaller(t, m, "e2e/0", "admin")
	check(t, "it reads before a run", refused(tester.read("default")))
	ended := make(chan h.Result, 1)
	go func() { ended <- m.Try(nil, "run", "e2e/0", "test") }()
	h.Eventually(t, func() error { return tester.write("default") })
	check(t, "the run", (<-ended).Err())
	check(t, "it reads after the run", refused(tester.read("default")))

	m.Run(t, "remove-unit", "e2e/0", "--no-prompt")
	check(t, "it reads after its removal", refused(tester.read("default"), "was removed"))
}

func removesNode(t *testing.T, m *h.Model) {
	kubelet, machine := unitCaller(t, m, "worker/0", "kubelet-client"), m.Unit(t, "worker/0").Machine
	config := rest.AnonymousClientConfig(m.Kube(t).Config)
	proxy, err := m.Kube(t).CoreV1().Pods("kube-system").List(t.Context(), metav1.ListOptions{LabelSelector: "k8s-app=kube-proxy", FieldSelector: "spec.nodeName=worker-0"})
	h.Must(t, err)
	config.BearerToken = m.Sh(t, machine, "cat /var/lib/kubelet/pods/"+string(proxy.Items[0].UID)+"/volumes/*projected/*/token")
	pod := callerOf(t, config)
	check(t, "the kubelet reads", kubelet.read(""))
	check(t, "the pod reads", pod.read(""))

	// Without its agent, which would clean it, the machine runs on with its credentials.
	m.Sh(t, machine, `systemctl disable --now coven-worker; cd /tmp
		field() { sed -n "s/.*$1: //p" /etc/kubernetes/kubelet.conf | base64 -d; }
		field client-certificate-data >crt; field client-key-data >key
		systemd-run --unit watch curl -sSN --cacert /etc/kubernetes/pki/ca.crt --cert /tmp/crt --key /tmp/key 'https://127.0.0.1:6444/api/v1/services?watch=1&timeoutSeconds=3600'`)
	watching := func() string { return strings.TrimSpace(m.TrySh(machine, "systemctl is-active watch").Stdout) }
	h.Eventually(t, func() error { return h.Has(m.Sh(t, machine, "journalctl -u watch -o cat"), "ADDED") })
	h.Equal(t, "the watch", watching(), "active")

	began := time.Now()
	m.Run(t, "remove-unit", "worker/0", "--no-prompt", "--force", "--keep-machine", "--no-wait")
	inTime(t, "the kubelet's reads are refused", began, func() error { return refused(kubelet.read(""), "was removed", "worker/0") })
	inTime(t, "its pod's reads are refused", began, func() error { return refused(pod.read(""), "was removed", "worker-0") })
	inTime(t, "its watch ends", began, func() error { return h.Is("the watch", watching(), "failed") })
	h.Eventually(t, func() error { return h.Has(m.Run(t, "history"), "finish the removal of worker/0") })
	check(t, "the kubelet reads", refused(kubelet.read(""), "was removed"))
}

func tellsHistory(t *testing.T, m *h.Model) {
	history := m.Run(t, "history")
	t.Log(history)
	hasLine(t, history, "olga", "deploy")
	h.Contains(t, history, "add unit e2e/0, master/0, worker/0")
	hasLine(t, history, "olga", "add user ed as edit in web")
	hasLine(t, history, "olga", "remove user ed")
	hasLine(t, history, "oscar", "add user friend")
	hasLine(t, history, "olga", "remove operator oscar")
	hasLine(t, history, "olga", "change metrics-readers")
	hasLine(t, history, "olga", "remove unit worker/0 by force")
	hasLine(t, history, "coven", "finish the removal of e2e/0")

	old := holderOf(t, m.Run(t, "kubeconfig"))
	m.Run(t, "rename-operator", "olga")
	check(t, "the kubeconfig from before a renaming reads", refused(old.read("default"), "was removed"))
	h.Contains(t, m.Kubectl(t, "get", "nodes"), "master-0")
}
