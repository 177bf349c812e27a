//go:build cluster

package cluster

import (
	"strings"
	"testing"

	h "coven/test/harness"
)

func runsPhases(t *testing.T, m *h.Model) {
	h.Contains(t, m.Sh(t, "master/0", "master-agent phases"), "preflight", "control-plane-prepare", "/certs", "/kubeconfig", "/manifests",
		"check-etcd", "kubelet-start", "control-plane-join", "/etcd", "/upload-config", "/mark-control-plane")
	for unit, agent := range map[string]string{"master/0": "master-agent", "worker/0": "worker-agent"} {
		for line := range strings.Lines(m.Sh(t, unit, agent+" phase all --dry-run")) {
			if !strings.HasPrefix(line, "[") || !strings.Contains(line, "] nothing to change") {
				t.Errorf("on settled %s, a dry run says: %s", unit, line)
			}
		}
	}
	worker := func(args ...string) []string { return h.Exec("worker/1", append([]string{"worker-agent"}, args...)...) }
	h.Contains(t, m.Fail(t, 2, worker("phase", "netwerk")...), `no phase "netwerk"`, "network")
	h.Contains(t, m.Fail(t, 2, worker("phase", "all", "--skip-phases", "nothing")...), `no phase "nothing"`)
	h.Contains(t, m.Fail(t, 2, worker("phase", "network/cni", "--ignore-preflight-errors", "disk")...), "unknown flag")

	const conflist = "/etc/cni/net.d/10-coven.conflist"
	m.Sh(t, "worker/1", "systemctl stop coven-worker; rm "+conflist)
	h.Contains(t, m.Run(t, worker("phase", "network/cni", "--dry-run")...), "[network/cni] would write "+conflist)
	m.Run(t, worker("phase", "network", "--skip-phases", "network/cni")...)
	m.Sh(t, "worker/1", "test ! -e "+conflist)
	// While a pass holds the machine, a phase run by hand changes nothing.
	m.Sh(t, "worker/1", `flock /run/coven/worker.lock sh -ec '! timeout 2 worker-agent phase network/cni; test ! -e `+conflist+`'`)
	h.Contains(t, m.Run(t, worker("phase", "network/cni")...), "[network/cni] write "+conflist)
	m.Sh(t, "worker/1", "test -e "+conflist+"; systemctl start coven-worker")
	m.Settle(t)
}

func preflightReports(t *testing.T, m *h.Model) {
	m.NewMachine(t, "100", "unfit")
	m.Sh(t, "100", `touch /usr/lib/systemd/system/kubelet.service; mv /usr/sbin/iptables /usr/sbin/iptables.gone`)
	out := m.Fail(t, 1, "add-unit", "worker", "--to", "100")
	h.Contains(t, out, "worker/2: blocked in phase preflight", "foreign-kubelet", "uninstall it", "program-iptables", "apt-get install iptables", "level=ERROR")
	m.Sh(t, "100", "test ! -e /etc/containerd; test ! -e /opt/coven/bin/kubelet")

	preflight := func(ignored string) []string {
		return h.Exec("100", "worker-agent", "phase", "preflight", "--ignore-preflight-errors", ignored)
	}
	h.Contains(t, m.Fail(t, 1, preflight("foreign-kubelet")...), "program-iptables")
	h.Contains(t, m.Run(t, preflight("foreign-kubelet,program-iptables")...), "[preflight] warning: ignored check")
	h.Contains(t, m.Fail(t, 2, preflight("dsik")...), `no preflight check "dsik"`)

	m.Run(t, "remove-unit", "worker/2", "--no-prompt", "--keep-machine")
	m.Sh(t, "100", "test -e /usr/lib/systemd/system/kubelet.service; test ! -e /opt/coven")
	m.Run(t, "machine", "remove", "100")
}
