//go:build cluster

package charms

import (
	"fmt"
	"testing"

	"coven/shared/payload"
	"coven/shared/payload/build"
	h "coven/test/harness"
)

func TestUpstreamTestsAndDumps(t *testing.T) {
	suite := pack(t, h.Built(t, build.Variant{With: []string{payload.Suite, payload.StandIns}}))
	m := newModel(t, "3.6", 0)
	m.Deploy(h.File(t, "bundle.yaml", fmt.Sprintf(`
default-base: ubuntu@24.04
applications:
  master: {charm: %q, num_units: 1, resources: {payload: %q}, options: {register-with-taints: ""}}
  e2e: {charm: %q, num_units: 1}
`, charmFile("master"), packed(payload.ArchiveName), charmFile("e2e"))))
	m.awaitStatus("master/0", "active", "")

	m.step(t, "test from a kubeconfig, with no relation", func(t *testing.T, m model) {
		path := m.run(t, "master/0", "get-kubeconfig", nil).Results["path"]
		m.sh(t, "e2e/0", "echo "+m.sh(t, "master/0", "base64 -w0 "+path)+" | base64 -d >/root/kubeconfig")
		params := map[string]string{"focus": "should check if v1 is in available api versions", "parallelism": "1", "kubeconfig": "/root/kubeconfig"}
		h.Contains(t, fmt.Sprintf("%+v", m.Run("e2e/0", "test", params)), "failed", "juju attach-resource e2e payload=")
		m.AttachResource("e2e", "payload", suite)
		results := m.run(t, "e2e/0", "test", params).Results
		h.Equal(t, "tests that passed", results["passed"], "1")
		h.Contains(t, m.sh(t, "e2e/0", "cat "+results["log"]), "1 Passed")
	})
	m.step(t, "test the related cluster", func(t *testing.T, m model) {
		m.Integrate("master", "e2e")
		m.WaitActive(patience)
		params := map[string]string{"suite": "conformance", "focus": "should provide DNS for the cluster", "parallelism": "1", "images": "stand-in"}
		h.Equal(t, "tests that passed", m.run(t, "e2e/0", "test", params).Results["passed"], "1")
		m.awaitStatus("e2e/0", "active", "last run: conformance succeeded (1 passed)")
	})
	m.step(t, "dump", func(t *testing.T, m model) {
		for unit, file := range map[string]string{"master/0": "cluster/", "e2e/0": "units/e2e-0/journal/"} {
			h.Contains(t, m.sh(t, unit, "tar -tzf "+m.run(t, unit, "dump", nil).Results["path"]), "summary.txt", "timeline.txt", file)
		}
	})
}

// The e2e application has no payload here, since the security suite needs none.
func TestTheSecuritySuite(t *testing.T) {
	m := newModel(t, "3.6", 0)
	m.Deploy(h.File(t, "bundle.yaml", fmt.Sprintf(`
default-base: ubuntu@24.04
applications:
  master: {charm: %q, num_units: 1, resources: {payload: %q}, options: {register-with-taints: ""}}
  e2e: {charm: %q, num_units: 1}
relations: [[master, e2e]]
`, charmFile("master"), packed(payload.ArchiveName), charmFile("e2e"))))
	m.WaitActive(patience)
	params := map[string]string{"suite": "security"}
	results := m.run(t, "e2e/0", "test", params).Results
	h.Contains(t, m.sh(t, "e2e/0", "cat "+results["log"]), "PASS secrets-encrypted", "0 failed, 0 incomplete")

	m.sh(t, "master/0", "chmod 666 /run/containerd/containerd.sock")
	h.Contains(t, fmt.Sprintf("%+v", m.Run("e2e/0", "test", params)), "check runtime-socket failed", "mode 0666")
}
