//go:build cluster

package hardening

import (
	"fmt"
	"strings"
	"testing"

	"coven/shared/catalog"
	"coven/shared/payload"
	h "coven/test/harness"
)

const (
	master, worker = "master/0", "worker/0"
	kubectl        = "kubectl --kubeconfig /etc/kubernetes/admin.conf"
)

// effect is something to observe on a master, and what it is with no profile and with one.
type effect struct {
	name            string
	script          string
	plain, hardened string
}

func anonymous(path string) string {
	return "curl -sk -o /dev/null -w '%{http_code}' https://127.0.0.1:6443" + path
}

// answers prints whether an administrator gets a path.
func answers(port int, path string) string {
	return fmt.Sprintf(kubectl+" --server https://127.0.0.1:%d --insecure-skip-tls-verify get --raw %s >/dev/null 2>&1 && echo yes || echo no", port, path)
}

// shakesHands prints whether a server takes one of some suites of TLS 1.2.
func shakesHands(address, suites string) string {
	const credential = "--cert /etc/kubernetes/pki/etcd/healthcheck-client.crt --key /etc/kubernetes/pki/etcd/healthcheck-client.key"
	return fmt.Sprintf("curl -sk -m 10 -o /dev/null %s --http1.1 --tls-max 1.2 --ciphers %s https://%s/healthz && echo yes || echo no", credential, suites, address)
}

const (
	cbc  = "ECDHE-ECDSA-AES128-SHA:ECDHE-RSA-AES128-SHA"
	aead = "ECDHE-ECDSA-AES128-GCM-SHA256:ECDHE-RSA-AES128-GCM-SHA256"
)

// admits prints what the API says to a pod with those fields, without making it.
func admits(namespace, fields string) string {
	return fmt.Sprintf(kubectl+` run trial -n %s --image %s --dry-run=server --overrides '{"spec": {%s}}' 2>&1 | grep -oE 'would violate PodSecurity "[a-z]+|violates PodSecurity "[a-z]+|created' | xargs -d '\n'`,
		namespace, payload.ToolboxImage, fields)
}

const hostNetwork = `"hostNetwork": true`

func effects() []effect {
	const kubelet = "/api/v1/nodes/master-0/proxy"
	all := []effect{
		{"anonymous /livez", anonymous("/livez"), "200", "200"},
		{"anonymous /readyz", anonymous("/readyz?verbose"), "200", "200"},
		{"anonymous /healthz", anonymous("/healthz"), "200", "200"},
		{"anonymous /version", anonymous("/version"), "200", "401"},
		{"anonymous /api", anonymous("/api"), "403", "401"},
		{"the kubelet's metrics", answers(6443, kubelet+"/metrics"), "yes", "yes"},
		{"the kubelet's profiling", answers(6443, kubelet+"/debug/pprof/heap"), "yes", "no"},
		{"etcd's TLS 1.2", shakesHands("127.0.0.1:2379", aead), "yes", "no"},
		{"an audit log", "test -s " + catalog.AuditLog + " && echo yes || echo no", "no", "yes"},
		{"an ordinary pod", admits("default", ""), "created", "created"},
		{"a pod on the host's network", admits("default", hostNetwork), "created", `would violate PodSecurity "baseline created`},
		{"such a pod in kube-system", admits("kube-system", hostNetwork), "created", "created"},
		{"a kubelet that holds up a shutdown", "systemd-inhibit --list | grep -c kubelet || true", "0", "1"},
		{"a limit on each pod's processes", "find /sys/fs/cgroup/ -path '*-pod*.slice/pids.max' ! -path '*.scope/*' | xargs cat | sort -u", "max", "8192"},
	}
	for program, port := range map[string]int{"the API server": 6443, "the controller manager": 10257, "the scheduler": 10259} {
		all = append(all,
			effect{"the metrics of " + program, answers(port, "/metrics"), "yes", "yes"},
			effect{"the profiling of " + program, answers(port, "/debug/pprof/heap"), "yes", "no"})
	}
	for _, port := range []int{6443, 10250, 10257, 10259} {
		address := fmt.Sprint("127.0.0.1:", port)
		all = append(all,
			effect{fmt.Sprint("a modern suite on ", port), shakesHands(address, aead), "yes", "yes"},
			effect{fmt.Sprint("a CBC suite on ", port), shakesHands(address, cbc), "yes", "no"})
	}
	return all
}

// expect runs a script on a unit, and goes on if it prints something else.
func expect(t *testing.T, m *h.Model, unit, what, script, want string) {
	t.Helper()
	if got := strings.TrimSpace(m.TrySh(unit, script).Output()); got != want {
		t.Errorf("%s: got %q, want %q, from: %s", what, got, want, script)
	}
}

// privateFiles wants a user who is not root to be kept out, under any profile.
func privateFiles(t *testing.T, m *h.Model) {
	const paths = "/var/lib/kubelet/config.yaml /etc/systemd/system/kubelet.service /etc/containerd/config.toml /etc/cni/net.d/10-coven.conflist " +
		"/etc/kubernetes/manifests /etc/kubernetes/*.conf /etc/kubernetes/pki/*.key /etc/kubernetes/options/* /var/lib/etcd $(ls -d /var/log/kubernetes/audit 2>/dev/null) /etc/kubernetes/pki/ca.crt"
	expect(t, m, master, "what anyone can read",
		"for path in "+paths+"; do test -e $path; if setpriv --reuid 65534 --regid 65534 --clear-groups test -r $path; then echo $path; fi; done", "/etc/kubernetes/pki/ca.crt")
}
