//go:build cluster

package cluster

import (
	"fmt"
	"strings"
	"testing"
	"time"

	h "coven/test/harness"
)

func heals(t *testing.T, m *h.Model) {
	const sameAsSaved = "cmp $f /tmp/saved"
	for _, c := range []struct{ unit, file, damage, mended, line string }{
		{"worker/0", "", "systemctl stop kubelet", "systemctl is-active kubelet", "start kubelet.service"},
		{"worker/0", "", "systemctl stop containerd", "systemctl is-active containerd", "start containerd.service"},
		{"worker/0", "", "systemctl stop coven-api-proxy", "systemctl is-active coven-api-proxy", "start coven-api-proxy.service"},
		{"worker/0", "/var/lib/kubelet/config.yaml", "echo 'maxPods: 1' >>$f", sameAsSaved, "write /var/lib/kubelet/config.yaml"},
		{"worker/0", "/etc/cni/net.d/10-coven.conflist", "rm $f", sameAsSaved, "write /etc/cni/net.d/10-coven.conflist"},
		{"worker/0", "", "ip route del 10.1.0.0/24", "ip route | grep ^10.1.0.0/24", "add route 10.1.0.0/24"},
		{"master/0", "/etc/kubernetes/pki/apiserver.key", "rm $f", sameAsSaved, "write /etc/kubernetes/pki/apiserver.key"},
		{"master/0", "/etc/kubernetes/manifests/kube-scheduler.yaml", "echo '# edited' >>$f", sameAsSaved, "write /etc/kubernetes/manifests/kube-scheduler.yaml"},
	} {
		journal := "journalctl -o cat -u coven-" + strings.TrimSuffix(c.unit, "/0")
		earlier := m.Sh(t, c.unit, journal)
		prefix := fmt.Sprintf("f=%s; ", c.file)
		m.Sh(t, c.unit, prefix+`[ -z "$f" ] || cp $f /tmp/saved; `+c.damage)
		took := h.Eventually(t, func() error { return m.TrySh(c.unit, prefix+c.mended).Err() })
		t.Logf("%s: mended in %.1f s", strings.ReplaceAll(c.damage, "$f", c.file), took.Seconds())
		m.Settle(t)
		log := strings.TrimPrefix(m.Sh(t, c.unit, journal), earlier)
		if strings.Count(log, c.line) != 1 || strings.Contains(log, "restart") {
			t.Errorf("after %q, want one line with %q and no restart, got:\n%s", c.damage, c.line, log)
		}
	}
}

func servesMetrics(t *testing.T, m *h.Model) {
	for unit, port := range map[string]int{"master/0": 7712, "worker/0": 7722, "e2e/0": 7732} {
		url := fmt.Sprintf("http://%s:%d", m.Unit(t, unit).Address, port)
		health, err := get(url + "/healthz")
		h.Must(t, err)
		h.Equal(t, "health of "+unit, health, "200 OK\nactive\n")
		// A unit was removed a moment ago, and gossip may not have brought that here yet.
		h.Eventually(t, func() error {
			metrics, err := get(url + "/metrics")
			h.Must(t, err)
			return h.Has(metrics, "coven_phase_duration_seconds_count{phase=", "coven_reconcile_errors_total{phase=",
				`coven_peers{state="alive"} 3`, `coven_peers{state="lost"} 0`, "coven_certificate_expiry_timestamp_seconds{certificate=")
		})
	}
}

func answersWithoutMaster(t *testing.T, m *h.Model) {
	m.Run(t, "machine", "isolate", "master/0")
	m.AwaitMessage(t, "master/0", "lost")
	began := time.Now()
	h.Equal(t, "worker/0's agent answers", m.Unit(t, "worker/0").Agent.Current != "lost", true)
	t.Logf("with the master cut off, status took %.1f s", time.Since(began).Seconds())
	out := m.Fail(t, 1, "wait", "--timeout", "2s")
	h.Contains(t, out, "did not settle in 2s", "master/0: lost", "level=INFO")
	m.Run(t, "machine", "heal", "master/0")
	m.Settle(t)
}
