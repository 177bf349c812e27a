//go:build cluster

package charms

import (
	"fmt"
	"testing"

	"coven/shared/catalog"
	"coven/shared/payload"
	h "coven/test/harness"
)

func TestPoliciesAreNamedInTheLog(t *testing.T) {
	m := newModel(t, "3.6", 0)
	m.Deploy(h.File(t, "bundle.yaml", fmt.Sprintf(`
default-base: ubuntu@24.04
applications:
  master: {charm: %q, num_units: 1, resources: {payload: %q}}
`, charmFile("master"), packed(payload.ArchiveName))))
	m.awaitStatus("master/0", "active", "")
	m.sh(t, "master/0", `echo '{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: closed}, spec: {podSelector: {}}}' | kubectl create -f -`)

	m.step(t, "refresh", func(t *testing.T, m model) {
		// The hook cannot tell a stopped agent from one that is too old to enforce.
		m.sh(t, "master/0", "systemctl stop coven-master")
		m.refresh(t, catalog.ForRole(catalog.Master))
		h.Contains(t, m.Report(), "will begin to count", "default/closed", "juju config master network-policy=false; juju run master/leader apply")
		m.WaitActive(patience)
	})
	m.step(t, "follow the advice", func(t *testing.T, m model) {
		m.Configure("master", map[string]string{catalog.OptNetworkPolicy: "false"})
		m.awaitStatus("master/0", "active", "not applied")
		h.Contains(t, fmt.Sprint(m.run(t, "master/leader", "plan", nil).Results), "stop enforcing NetworkPolicy default/closed")
		m.run(t, "master/leader", "apply", nil)
		m.await(t, "master/0", "systemctl show -P ActiveState coven-network-policy", "inactive")
	})
}
