//go:build cluster

package access

import (
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"coven/shared/catalog"
	"coven/shared/ledger"
	h "coven/test/harness"
)

// releasedCommit gave every operator the same name in Kubernetes.
const releasedCommit = "32e1b3a"

func TestTheSharedIdentityLastsUntilARemoval(t *testing.T) {
	released := t.TempDir()
	if out, err := exec.CommandContext(t.Context(), filepath.Join(h.Top, "scripts", "build-commit"), releasedCommit, released).CombinedOutput(); err != nil {
		t.Fatalf("cannot build commit %s: %v\n%s", releasedCommit, err, out)
	}
	m := h.New(t)
	m.Programs = released
	m.Deploy(t, h.Bundle("single"))
	other := takeOver(t, m, released)
	mine, theirs := holderOf(t, m.Run(t, "kubeconfig")), holderOf(t, other.Run(t, "kubeconfig"))
	h.Equal(t, "the released Coven's name", mine.name(t), ledger.SharedIdentity)

	m.Programs, other.Programs = "", ""
	apiServer := m.Sh(t, "master/0", "pidof kube-apiserver")
	m.Run(t, "refresh")
	check(t, "the first old kubeconfig writes", mine.write("default"))
	check(t, "the second old kubeconfig writes", theirs.write("default"))
	hasLine(t, m.Run(t, "users"), ledger.SharedIdentity, "cluster-admin")
	own := holderOf(t, other.Run(t, "kubeconfig"))
	check(t, "the second operator's own kubeconfig writes", own.write("default"))

	// None of this needs the new defaults.
	user := addUser(t, m, "alice", "--role", "edit")
	check(t, "a user writes", user.write("default"))
	m.Run(t, "remove-user", "alice")
	check(t, "the removed user reads", refused(user.read("default"), "was-removed"))
	h.Contains(t, m.Fail(t, 1, "add-user", "bob", "--role", "view", "--group", "developers"), catalog.OptRefuseRemoved+"=true")
	check(t, "an old kubeconfig writes after a user's removal", mine.write("default"))

	began := time.Now()
	t.Log(m.Try(nil, "remove-operator", own.name(t)[len("coven:operator:"):]).Output())
	for name, c := range map[string]caller{"their own": own, "their old": theirs, "the first operator's old": mine} {
		inTime(t, name+" kubeconfig cannot read", began, func() error { return refused(c.read("default"), "was-removed") })
		check(t, name+" kubeconfig writes", refused(c.write("default"), "was-removed"))
	}
	h.Contains(t, m.Kubectl(t, "auth", "whoami"), "coven:operator:operator-")
	m.Kubectl(t, "create", "configmap", "still-an-administrator")
	h.Contains(t, m.Sh(t, "master/0", "kubectl --kubeconfig /etc/kubernetes/admin.conf get nodes"), "master-0")
	h.Equal(t, "the API server's process", m.Sh(t, "master/0", "pidof kube-apiserver"), apiServer)

	m.Run(t, "config", "master", catalog.OptRefuseRemoved+"=true", "--no-prompt")
	check(t, "an old kubeconfig reads with the new default", refused(mine.read("default"), "all operators shared was removed"))
	check(t, "a user with a group reads", addUser(t, m, "bob", "--role", "view", "--group", "developers").read("default"))
	t.Log(m.Run(t, "history"))
}
