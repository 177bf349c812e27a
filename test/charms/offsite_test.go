//go:build cluster

package charms

import (
	"fmt"
	"os"
	"testing"

	"coven/shared/payload"
	"coven/test/backups/s3"
	h "coven/test/harness"
)

func TestRestoreFromAStoreUnderJuju(t *testing.T) {
	m := newModel(t, "4.0", 0)
	m.Deploy(h.File(t, "bundle.yaml", fmt.Sprintf(`
default-base: ubuntu@24.04
applications:
  master: {charm: %q, num_units: 1, resources: {payload: %q}}
`, charmFile("master"), packed(payload.ArchiveName))))
	m.WaitActive(patience)
	// The machines' gateway is the host.
	store := s3.Start(t, m.sh(t, "master/0", `ip -4 route show default | awk '{print $3}'`))
	identityFile, recipient := s3.AgeKey(t)
	identity, err := os.ReadFile(identityFile)
	h.Must(t, err)

	m.Configure("master", map[string]string{"backup-recipients": string(identity)})
	m.awaitStatus("master/0", "blocked", "holds a private key")
	h.Equal(t, "files with the private key", m.sh(t, "master/0", "grep -rlE 'AGE-SECRET-KEY-(PQ-)?1[0-9A-Z]{58}' /var/lib/coven/master /var/lib/coven/juju-* /var/log || true"), "")
	m.Configure("master", map[string]string{
		"backup-destination": store.URL("prod"), "backup-recipients": recipient, "backup-ca": store.CA,
		"backup-credentials": m.AddSecret("master", map[string]string{"value": s3.Writer}),
	})
	h.Eventually(t, func() error { return h.Is("backups", len(store.Names(t, "prod")), 1) })
	m.sh(t, "master/0", "kubectl create configmap saved")
	url := m.run(t, "master/0", "backup-now", nil).Results["url"]
	h.Equal(t, "the latest", m.run(t, "master/0", "list-backups", nil).Results["latest"], url)
	m.sh(t, "master/0", "kubectl create configmap later")

	m.Kill("master/0")
	m.RemoveUnit("master/0", true)
	m.awaitGone("master/0")
	heir := m.AddUnit("master", 1)[0]
	m.awaitStatus(heir, "blocked", "run the restore action")
	m.sh(t, heir, "echo '"+string(identity)+"' >/run/key.txt")
	restored := m.run(t, heir, "restore", map[string]string{"path": store.URL("prod"), "identity-file": "/run/key.txt"})
	h.Equal(t, "the backup that was restored", restored.Results["backup"], url)
	m.WaitActive(patience)
	m.await(t, heir, listMarks, "configmap/saved")
	h.Eventually(t, func() error { return h.Is("backups, with the new master's first", len(store.Names(t, "prod")), 3) })
}
