//go:build cluster

package localvolumes

import (
	"strings"
	"testing"
	"time"

	"coven/shared/storage"
	"coven/templates/localpath"
	h "coven/test/harness"
)

const oneNode = `
applications:
  master: {charm: coven-master, num_units: 1, options: {register-with-taints: ""}}
  worker: {charm: coven-worker, num_units: 0}
relations: [[master, worker]]
`

func TestCephsClassTakesOver(t *testing.T) {
	file, only := h.File(t, "bundle.yaml", oneNode), h.OnlyAddons(t, localpath.Addon.Name)
	m := h.Deploy(t, file, only)
	v := startDatabase(t, m)
	refusesAClone(t, m)

	m.Deploy(t, file, only, "--overlay", h.Bundle("ceph"))
	h.Eventually(t, defaultIs(t, m, storage.ClassXFS))
	v.wantIntact(t, m)

	m.Apply(t, ownClass)
	h.Eventually(t, defaultIs(t, m, "mine"))
	h.Throughout(t, 4*time.Second, defaultIs(t, m, "mine"))
	m.Kubectl(t, "delete", "storageclass", "mine")
	h.Eventually(t, defaultIs(t, m, storage.ClassXFS))

	m.Run(t, "remove-relation", "master", "ceph", "--no-prompt")
	h.Eventually(t, defaultIs(t, m, localpath.Class))
}

func refusesAClone(t *testing.T, m *h.Model) {
	const clone = `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: clone},
  spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}, dataSource: {kind: PersistentVolumeClaim, name: data-db-0}}}`
	h.Contains(t, m.Try(strings.NewReader(clone), "kubectl", "--", "apply", "-f", "-").Output(), "local-path cannot clone a claim")
}
