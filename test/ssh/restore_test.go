//go:build cluster

package ssh

import (
	"os"
	"path/filepath"
	"testing"

	"coven/cli/provider"
	h "coven/test/harness"
	"coven/test/hosts"
)

// The master's host dies, and the operator's folder is lost with it.
func TestRestoreOverSSH(t *testing.T) {
	s := hosts.NewSite(t, "old", "survivor", "spare")
	m := h.New(t)
	bundle := h.File(t, "bundle.yaml", `
applications:
  master: {charm: coven-master, num_units: 1}
  worker: {charm: coven-worker, num_units: 1}
relations: [["master:kube-control", "worker:kube-control"]]`)
	m.Run(t, with(s.Flags(t, "old", "survivor"), "deploy", bundle)...)
	m.Kubectl(t, "create", "configmap", "kept", "--from-literal=a=b")
	pod := m.Pod(t, "stays", "survivor")
	backup := filepath.Join(t.TempDir(), "backup")
	passphrase := []string{"--passphrase-file", h.File(t, "passphrase", "a long enough passphrase")}
	m.Run(t, with(passphrase, "backup", "-o", backup)...)
	h.Contains(t, m.Fail(t, 1, with(append(s.Flags(t, "spare"), passphrase...), "restore", backup)...), "the old control plane still runs")

	s.On(t, "old", "systemctl kill ssh; systemctl stop ssh")
	h.Contains(t, m.Fail(t, 1, with(append(s.Flags(t, "spare"), passphrase...), "restore", backup, "--force")...), "the old control plane still answers")

	h.Must(t, s.Act(t.Context(), s.Hosts["old"].ID, provider.Kill))
	// The balancer ends with its file.
	h.Must(t, os.RemoveAll(m.Dir()))
	m = &h.Model{Home: m.Home}
	h.Contains(t, m.Fail(t, 1, with(append(s.Flags(t, "old", "survivor"), passphrase...), "restore", backup)...), "1 more free hosts are needed (for master)")
	m.Run(t, with(append(s.Flags(t, "old", "survivor", "spare"), passphrase...), "restore", backup)...)
	h.Eventually(t, func() error { return h.Is("nodes", m.Nodes(t), "spare survivor") })
	h.Equal(t, "the ConfigMap", m.Kubectl(t, "get", "configmap", "kept", "-o", "jsonpath={.data.a}"), "b")
	h.Equal(t, "the pod's container", m.Kubectl(t, "get", "pod", pod.Name, "-o", "jsonpath={.status.containerStatuses[0].containerID}"), pod.Status.ContainerStatuses[0].ContainerID)
}
