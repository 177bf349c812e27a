//go:build cluster

package ceph

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"coven/shared/storage"
	"coven/templates/snapshots"
	h "coven/test/harness"
)

// deploySmall makes a master, a worker, an e2e unit and a Ceph, with no add-on but that of snapshots.
func deploySmall(t *testing.T, workers int) *h.Model {
	size := h.File(t, "small.yaml", fmt.Sprintf("applications: {worker: {num_units: %d}}\n", workers))
	return h.Deploy(t, h.Bundle("core"), "--overlay", h.Bundle("ceph"), "--overlay", size, h.OnlyAddons(t, snapshots.Addon.Name))
}

func TestSnapshots(t *testing.T) {
	m := deploySmall(t, 1)
	h.Step(t, "PassesTheE2EAction", m, func(t *testing.T, m *h.Model) {
		r := m.Try(nil, "run", "e2e/0", "test")
		t.Log(r.Output())
		h.Must(t, r.Err())
		h.Contains(t, r.Output(), "storage-restore-rbd: passed", "storage-clone-cephfs: passed", "storage-snapshot-cephfs-delete: passed")
	})
	h.Step(t, "UsersOfTheLastReleaseGetTheRight", m, widensOlderUsers)
	h.Step(t, "RetainedSnapshotIsAdoptedAndRestored", m, adoptsRetainedSnapshots)
	h.Step(t, "TurningTheAddonOffKeepsSnapshots", m, keepsSnapshotsWhileOff)
	h.Step(t, "SnapshotsHoldTheRelation", m, snapshotsHoldTheRelation)
	h.Step(t, "CephTakesOverNoControllerOfTheUsers", m, sparesTheUsersController)
}

// snapshot makes a VolumeSnapshot. source is the YAML of its source.
func snapshot(t *testing.T, m *h.Model, name, source string) {
	t.Helper()
	m.Apply(t, fmt.Sprintf(`{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshot, metadata: {name: %s}, spec: {source: {%s}}}`, name, source))
}

func awaitSnapshot(t *testing.T, m *h.Model, name string) {
	t.Helper()
	h.Eventually(t, func() error { return h.Has(field(t, m, "volumesnapshot/"+name, ".status"), `"readyToUse":true`) })
}

// restore makes a claim of the default class.
func restore(t *testing.T, m *h.Model, name, snapshot, size string) {
	t.Helper()
	m.Apply(t, fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s}, spec: {accessModes: [ReadWriteOnce],
		resources: {requests: {storage: %s}}, dataSource: {apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: %s}}}`, name, size, snapshot))
}

// widensOlderUsers takes the right to snapshots from the masters' user, and restarts the agent as a refresh does.
func widensOlderUsers(t *testing.T, m *h.Model) {
	user := m.Sh(t, "master/0", `sed -n 's/.*"user": "\(.*\)".*/\1/p' `+storage.ControllerConfig)
	m.Sh(t, "ceph/0", "ceph auth get client."+user+" | sed 's/allow rwps/allow rwp/' | ceph auth import -i -")
	claim(t, m, "files", storage.ClassCephFS, "ReadWriteMany")
	snapshot(t, m, "files", "persistentVolumeClaimName: files")
	h.Eventually(t, func() error {
		return h.Has(field(t, m, "volumesnapshot/files", ".status.error.message"), "ceph auth caps client."+user)
	})
	m.Sh(t, "master/0", "systemctl restart coven-master")
	awaitSnapshot(t, m, "files")

	restore(t, m, "image", "files", "320Mi")
	awaitEvent(t, m, "pvc/image", "use a class of the source's type")
	m.Kubectl(t, "delete", "pvc/image", "pvc/files", "--timeout", "2m")
}

func adoptsRetainedSnapshots(t *testing.T, m *h.Model) {
	claim(t, m, "first", storage.ClassExt4, "ReadWriteOnce")
	start(t, m, "first", "worker-0", "first")
	awaitReady(t, m, "first")
	sum := toolbox(t, m, "first", "write", "/data/kept", "2000000")
	m.Kubectl(t, "create", "rolebinding", "editor", "--clusterrole=edit", "--user=editor")
	h.Equal(t, "an editor may take snapshots", m.Kubectl(t, "auth", "can-i", "create", "volumesnapshots", "--as=editor"), "yes")
	began := time.Now()
	snapshot(t, m, "first", "persistentVolumeClaimName: first")
	awaitSnapshot(t, m, "first")
	t.Logf("from a VolumeSnapshot to readyToUse: %.1f s", time.Since(began).Seconds())
	toolbox(t, m, "first", "write", "/data/kept", "2000000")
	m.Kubectl(t, "delete", "pod/first", "pvc/first", "--timeout", "2m")

	// The default class says xfs, and the data is ext4.
	restore(t, m, "small", "first", "310Mi")
	began = time.Now()
	restore(t, m, "larger", "first", "1Gi")
	start(t, m, "larger", "worker-0", "larger")
	awaitReady(t, m, "larger")
	t.Logf("from a claim with a snapshot as its source to a running pod: %.1f s", time.Since(began).Seconds())
	h.Equal(t, "the restored data", toolbox(t, m, "larger", "sum", "/data/kept"), sum)
	h.Equal(t, "the file system has grown", len(toolbox(t, m, "larger", "space", "/data")) >= len("1000000000"), true)
	awaitEvent(t, m, "pvc/small", "its source has 320 MiB")
	m.Kubectl(t, "delete", "pod/larger", "pvc/larger", "pvc/small", "--timeout", "2m")

	content := "volumesnapshotcontent/" + field(t, m, "volumesnapshot/first", ".status.boundVolumeSnapshotContentName")
	handle := field(t, m, content, ".status.snapshotHandle")
	m.Kubectl(t, "patch", content, "--type=merge", "-p", `{"spec": {"deletionPolicy": "Retain"}}`)
	m.Kubectl(t, "delete", "volumesnapshot/first", content, "--timeout", "2m")
	m.Apply(t, fmt.Sprintf(`{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshotContent, metadata: {name: adopted, annotations: {%s/fs-type: ext4}},
		spec: {driver: %[1]s, deletionPolicy: Delete, source: {snapshotHandle: %q}, volumeSnapshotRef: {namespace: default, name: adopted}}}`, storage.Driver, handle))
	snapshot(t, m, "adopted", "volumeSnapshotContentName: adopted")
	restore(t, m, "adopted", "adopted", "320Mi")
	start(t, m, "adopted", "worker-0", "adopted")
	awaitReady(t, m, "adopted")
	h.Equal(t, "the adopted snapshot's data", toolbox(t, m, "adopted", "sum", "/data/kept"), sum)
	m.Kubectl(t, "delete", "pod/adopted", "pvc/adopted", "--timeout", "2m")
}

// nothingInCeph wants no image, and no record of a volume or a snapshot.
func nothingInCeph(t *testing.T, m *h.Model) {
	t.Helper()
	h.Equal(t, "what is left in Ceph", m.Sh(t, "ceph/0", "rbd ls coven; rbd trash ls coven; rados -p coven ls | grep coven || true"), "")
}

func hasController(t *testing.T, m *h.Model, want bool) {
	t.Helper()
	h.Eventually(t, func() error {
		return h.Is("the controller exists", strings.Contains(m.Kubectl(t, "get", "deployments", "-n", "kube-system", "-o", "name"), snapshots.Addon.Name), want)
	})
}

// keepsSnapshotsWhileOff needs the two snapshots that the steps before it leave.
func keepsSnapshotsWhileOff(t *testing.T, m *h.Model) {
	option := snapshots.Addon.Switch.Name
	h.Contains(t, m.Run(t, "config", "master", option+"=false", "--dry-run"), "those that exist are kept")
	m.Run(t, "config", "master", option+"=false", "--no-prompt")
	hasController(t, m, false)
	h.Throughout(t, 5*time.Second, func() error {
		return h.Is("the snapshots", m.Kubectl(t, "get", "volumesnapshots,volumesnapshotcontents", "-o", "jsonpath={range .items[*]}{.metadata.deletionTimestamp}{.status.readyToUse} {end}"), "true true true true")
	})
	m.Run(t, "config", "master", option+"=true")
	hasController(t, m, true)
}

func snapshotsHoldTheRelation(t *testing.T, m *h.Model) {
	m.Run(t, "remove-relation", "master", "ceph", "--no-prompt", "--no-wait")
	m.AwaitMessage(t, "master/0", "blocked", "cannot let go of Ceph while snapshots of volumes exist (2)")
	m.Kubectl(t, "delete", "volumesnapshots", "--all", "--timeout", "2m")
	m.AwaitMessage(t, "master/0", "idle active")
	nothingInCeph(t, m)
	hasController(t, m, false)
}

func sparesTheUsersController(t *testing.T, m *h.Model) {
	name := snapshots.Addon.Name
	m.Kubectl(t, "create", "deployment", name, "-n", "kube-system", "--image=example.invalid/theirs", "--replicas=0")
	m.Run(t, "integrate", "master", "ceph", "--no-wait")
	m.AwaitMessage(t, "master/0", name, "is not Coven's")
	m.Run(t, "config", "master", snapshots.Addon.Switch.Name+"=false", "--no-prompt")
	m.Settle(t)
	h.Contains(t, m.Kubectl(t, "get", "deployment", name, "-n", "kube-system", "-o", "wide"), "example.invalid/theirs")
}
