//go:build cluster

package localvolumes

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"coven/shared/payload"
	"coven/templates/localpath"
	h "coven/test/harness"
)

func TestMain(m *testing.M) { h.Main(m) }

const bundle = `
applications:
  master: {charm: coven-master, num_units: 1}
  worker: {charm: coven-worker, num_units: 2}
  e2e: {charm: coven-e2e, num_units: 1}
relations: [[master, worker], [master, e2e]]
`

// database is a StatefulSet whose claim names no class, and whose pod has neither root's rights nor an fsGroup.
const database = `
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      terminationGracePeriodSeconds: 1
      securityContext: {runAsUser: 999, runAsGroup: 999}
      containers: [{name: main, image: "` + payload.ToolboxImage + `", volumeMounts: [{name: data, mountPath: /data}]}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
`

const ownClass = `{apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: example.com/mine,
  metadata: {name: mine, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}}`

// volume is the database's volume, with the checksum of what was written to it.
type volume struct{ name, node, unit, folder, sum string }

func TestLocalVolumes(t *testing.T) {
	m := h.Deploy(t, h.File(t, "bundle.yaml", bundle), h.OnlyAddons(t, localpath.Addon.Name))
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(m.Try(nil, "kubectl", "--", "get", "sc,pv,pvc,events", "-A").Output())
			t.Log(m.Try(nil, "kubectl", "--", "logs", "-n", localpath.Addon.Namespace, "deploy/local-path-provisioner").Output())
		}
	})
	v := startDatabase(t, m)
	t.Run("the host's other users cannot read it", func(t *testing.T) {
		h.Contains(t, m.Sh(t, v.unit, "sha256sum "+v.folder+"/file"), v.sum)
		h.Contains(t, m.TrySh(v.unit, "setpriv --reuid 999 --regid 999 --clear-groups cat "+v.folder+"/file").Output(), "Permission denied")
	})
	t.Run("the e2e action checks it, and leaves no folder", func(t *testing.T) {
		h.Must(t, hasPassed(m.Try(nil, "run", "e2e/0", "test"), "storage-local: passed"))
		h.Equal(t, "the folders", strings.TrimSpace(m.Sh(t, "worker/0", listFolders)+"\n"+m.Sh(t, "worker/1", listFolders)), v.folder)
	})
	t.Run("another default class is left alone", func(t *testing.T) { yieldsTheDefault(t, m) })
	t.Run("a claim that it cannot serve is named", func(t *testing.T) {
		m.Apply(t, `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: shared}, spec: {accessModes: [ReadWriteMany], resources: {requests: {storage: 1Gi}}}}`)
		m.AwaitCondition(t, "master/0", "local-volume-unsupported")
		m.Kubectl(t, "delete", "pvc", "shared")
	})
	t.Run("a drain keeps the data, and the pod waits for its node", func(t *testing.T) {
		m.Run(t, "run", v.unit, "pause")
		h.Eventually(t, func() error {
			return h.Has(m.Try(nil, "kubectl", "--", "get", "pod", "db-0").Output(), "Pending")
		})
		m.Run(t, "run", v.unit, "resume")
		v.wantIntact(t, m)
	})
	t.Run("turning it off keeps the volumes", func(t *testing.T) { keepsVolumesWhileOff(t, m, v) })
	t.Run("a removal names the volume", func(t *testing.T) { removalNeedsAYes(t, m, v) })
}

const listFolders = "find " + localpath.Folder + " -mindepth 1 -maxdepth 1 2>/dev/null || true"

func hasPassed(r h.Result, line string) error {
	if r.Code != 0 {
		return r.Err()
	}
	return h.Has(r.Output(), line)
}

func awaitPod(t *testing.T, m *h.Model) {
	t.Helper()
	h.Eventually(t, func() error {
		return m.Try(nil, "kubectl", "--", "wait", "--for=condition=Ready", "pod/db-0", "--timeout=10s").Err()
	})
}

func startDatabase(t *testing.T, m *h.Model) (v volume) {
	t.Helper()
	began := time.Now()
	m.Apply(t, database)
	awaitPod(t, m)
	t.Logf("%.1f s from the claim to a running pod", time.Since(began).Seconds())
	v.sum = m.Kubectl(t, "exec", "db-0", "--", "/toolbox", "write", "/data/file", "100000")
	v.name = m.Kubectl(t, "get", "pvc", "data-db-0", "-o", "jsonpath={.spec.volumeName}")
	v.node = m.Kubectl(t, "get", "pod", "db-0", "-o", "jsonpath={.spec.nodeName}")
	v.unit, v.folder = strings.ReplaceAll(v.node, "-", "/"), m.Kubectl(t, "get", "pv", v.name, "-o", "jsonpath={.spec.local.path}")
	return v
}

func (v volume) wantIntact(t *testing.T, m *h.Model) {
	t.Helper()
	awaitPod(t, m)
	h.Equal(t, "the checksum", m.Kubectl(t, "exec", "db-0", "--", "/toolbox", "sum", "/data/file"), v.sum)
}

// defaultIs returns a check that exactly one class is the default.
func defaultIs(t *testing.T, m *h.Model, class string) func() error {
	const defaults = `jsonpath={.items[?(@.metadata.annotations.storageclass\.kubernetes\.io/is-default-class=="true")].metadata.name}`
	return func() error {
		return h.Is("the default classes", m.Kubectl(t, "get", "storageclass", "-o", defaults), class)
	}
}

func yieldsTheDefault(t *testing.T, m *h.Model) {
	m.Apply(t, ownClass)
	h.Eventually(t, defaultIs(t, m, "mine"))
	// Coven makes its class again, which is then the newer one.
	m.Kubectl(t, "delete", "storageclass", localpath.Class, "--wait=false")
	h.Eventually(t, func() error { return m.Try(nil, "kubectl", "--", "get", "storageclass", localpath.Class).Err() })
	h.Throughout(t, 4*time.Second, defaultIs(t, m, "mine"))
	m.Kubectl(t, "delete", "storageclass", "mine")
	h.Eventually(t, defaultIs(t, m, localpath.Class))
}

func keepsVolumesWhileOff(t *testing.T, m *h.Model, v volume) {
	h.Contains(t, m.Fail(t, 1, "config", "master", "local-volumes=false"), v.name+" (claim default/data-db-0)", "nothing was changed")
	m.Run(t, "config", "master", "local-volumes=false", "--no-prompt")
	h.Equal(t, "the classes", m.Kubectl(t, "get", "storageclass", "-o", "name"), "")
	m.Kubectl(t, "delete", "pod", "db-0")
	v.wantIntact(t, m)

	// A user's own installation has the same names as the add-on.
	m.Apply(t, fmt.Sprintf(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: %s}, provisioner: %s}`, localpath.Class, localpath.Provisioner))
	h.Contains(t, m.Fail(t, 1, "config", "master", "local-volumes=true"), "StorageClass local-path exists, and is not Coven's")
	m.Run(t, "config", "master", "local-volumes=false", "--no-prompt")
	m.Kubectl(t, "delete", "storageclass", localpath.Class)
	m.Run(t, "config", "master", "local-volumes=true")
	h.Eventually(t, defaultIs(t, m, localpath.Class))
}

func removalNeedsAYes(t *testing.T, m *h.Model, v volume) {
	h.Contains(t, m.Fail(t, 1, "remove-unit", v.unit), "lose the data of PersistentVolume "+v.name+" (claim default/data-db-0), which is on "+v.node, "nothing was changed")
	v.wantIntact(t, m)
	machine := m.Unit(t, v.unit).Machine
	m.Run(t, "remove-unit", v.unit, "--keep-machine", "--no-prompt")
	h.Contains(t, m.Sh(t, machine, "sha256sum "+v.folder+"/file"), v.sum)
	m.AwaitCondition(t, "master/0", "local-volume-stranded")

	m.Kubectl(t, "delete", "pvc/data-db-0", "pod/db-0")
	if fresh := startDatabase(t, m); fresh.node == v.node || fresh.name == v.name {
		t.Errorf("the database has %+v again", fresh)
	}
	h.Eventually(t, func() error {
		return h.Is("the old volume", m.Kubectl(t, "get", "pv", v.name, "--ignore-not-found"), "")
	})
}
