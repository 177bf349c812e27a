//go:build cluster

package charms

import (
	"fmt"
	"testing"

	"coven/shared/payload"
	h "coven/test/harness"
)

func TestUsersAreActions(t *testing.T) {
	m := newModel(t, "3.6", 0)
	m.Deploy(h.File(t, "bundle.yaml", fmt.Sprintf(`
default-base: ubuntu@24.04
applications:
  master: {charm: %q, num_units: 1, resources: {payload: %q}}
`, charmFile("master"), packed(payload.ArchiveName))))
	m.awaitStatus("master/0", "active", "")
	act := func(action string, params map[string]string) map[string]string {
		return m.run(t, "master/leader", action, params).Results
	}
	kubectl := func(path, args string) string {
		return m.sh(t, "master/0", "kubectl --kubeconfig "+path+" "+args+" 2>&1 || true")
	}

	h.Contains(t, fmt.Sprintf("%+v", m.Run("master/leader", "add-user", map[string]string{"name": "alice", "role": "edit", "namespace": ""})), "namespace is empty")
	h.Contains(t, fmt.Sprintf("%+v", m.Run("master/leader", "get-kubeconfig", map[string]string{"user": ""})), "user is empty")
	act("add-user", map[string]string{"name": "alice", "role": "edit", "namespace": "default"})
	alice, admin := act("get-kubeconfig", map[string]string{"user": "alice", "ttl": "1h"})["path"], act("get-kubeconfig", nil)["path"]
	h.Contains(t, kubectl(alice, "create configmap hers"), "created")
	h.Contains(t, kubectl(alice, "get nodes"), "Forbidden")
	h.Contains(t, kubectl(admin, "get nodes"), "Ready")
	h.Contains(t, act("users", nil)["users"], "alice  edit in default", "juju-admin  cluster-admin", "by juju")
	h.Contains(t, act("operators", nil)["operators"], "Juju model")

	for name, path := range map[string]string{"alice": alice, "juju-admin": admin} {
		act("remove-user", map[string]string{"name": name})
		h.Contains(t, kubectl(path, "get configmaps"), name, "removed")
	}
	h.Contains(t, kubectl(act("get-kubeconfig", nil)["path"], "get nodes"), "Ready")
	h.Contains(t, act("history", nil)["history"], "juju  deploy; add unit master/0", "juju  remove user alice")
}
