//go:build cluster

package seams

import (
	"strings"
	"testing"

	"coven/shared/host"
	"coven/shared/payload"
	h "coven/test/harness"
)

const (
	socket   = "/run/other/cri.sock"
	otherCtr = "/opt/other/ctr --address " + socket + " --namespace k8s.io "
	// The unit and the configuration have the paths of Coven's own, as a distribution's would.
	otherFiles = "/etc/systemd/system/containerd.service /etc/containerd/config.toml"
	// otherState changes if the runtime is restarted or configured.
	otherState = "systemctl show containerd -p MainPID -p ActiveState -p UnitFileState && sha256sum " + otherFiles
)

const runContainerd = `set -e
mkdir -p /opt/other /etc/containerd
for program in containerd containerd-shim-runc-v2 runc ctr; do ln ` + host.PayloadsDir + `/*/bin/$program /opt/other/; done
chmod +x /opt/other/*
cat > /etc/containerd/config.toml <<END
version = 3
root = "/var/lib/other"
state = "/run/other"
[grpc]
address = "` + socket + `"
[plugins."io.containerd.cri.v1.images".pinned_images]
sandbox = "` + payload.PauseImage + `"
[plugins."io.containerd.cri.v1.images".registry]
config_path = "/etc/containerd/certs.d"
[plugins."io.containerd.cri.v1.runtime"]
restrict_oom_score_adj = true
disable_apparmor = true
[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {SystemdCgroup = true}
END
cat > /etc/systemd/system/containerd.service <<END
[Service]
Type=notify
Environment=PATH=/opt/other:/usr/sbin:/usr/bin:/sbin:/bin
ExecStart=/opt/other/containerd
Delegate=yes
KillMode=process
[Install]
WantedBy=multi-user.target
END
systemctl daemon-reload
systemctl enable --now containerd
`

// bringRuntime starts the runtime that a unit waits for, and returns its state.
func bringRuntime(t *testing.T, m *h.Model, unit string) string {
	t.Helper()
	m.AwaitMessage(t, unit, "there is no socket "+socket, "start the runtime")
	h.Equal(t, "containerd's files so far", existing(t, m, unit, otherFiles), "")
	m.Sh(t, unit, runContainerd)
	return m.Sh(t, unit, otherState)
}

// existing picks the paths that a machine has.
func existing(t *testing.T, m *h.Model, target, paths string) string {
	t.Helper()
	return strings.TrimSpace(m.Sh(t, target, "ls -d "+paths+" 2>/dev/null || true"))
}

func lacksOwnContainerd(t *testing.T, m *h.Model, unit string) {
	t.Helper()
	h.Equal(t, "the parts of Coven's containerd",
		existing(t, m, unit, "/var/lib/containerd /run/containerd/containerd.sock "+host.Bin("containerd*")+" "+host.Bin("runc")), "")
}

func TestAMasterRunsInAnOutsideRuntime(t *testing.T) {
	m := h.Deploy(t, h.File(t, "bundle.yaml", "applications:\n  master: {charm: coven-master, num_units: 1, options: {cri-socket: "+socket+"}}\n"), "--no-wait")
	state := bringRuntime(t, m, master)
	m.Settle(t)
	apiServer := func() string { return m.Sh(t, master, "pgrep -x kube-apiserver") }
	before := apiServer()
	h.Contains(t, m.Sh(t, master, otherCtr+"tasks list"), " "+strings.TrimSpace(before)+" ")
	h.Contains(t, m.Run(t, h.Exec(master, "crictl", "pods")...), "kube-apiserver-master-0")
	// This is the fix that status gives under AlwaysPullImages.
	m.Sh(t, master, "mkdir -p /etc/containerd/certs.d && ln -s /etc/kubernetes/registries/localhost /etc/containerd/certs.d/localhost")
	m.Run(t, h.Exec(master, "crictl", "pull", payload.ToolboxImage)...)
	m.Run(t, "run", master, "restart")
	h.Equal(t, "whether the API server restarted", apiServer() != before, true)
	h.Equal(t, "the runtime", m.Sh(t, master, otherState), state)
	lacksOwnContainerd(t, m, master)
}
