//go:build cluster

package ceph

import (
	"fmt"
	"strings"
	"testing"

	"coven/shared/payload"
	"coven/shared/storage"
	h "coven/test/harness"
)

func TestMain(m *testing.M) { h.Main(m) }

func claim(t *testing.T, m *h.Model, name, class, mode string) {
	t.Helper()
	m.Apply(t, fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s},
		spec: {storageClassName: %q, accessModes: [%s], resources: {requests: {storage: 320Mi}}}}`, name, class, mode))
}

// adopt makes a static volume and its claim, of one name.
func adopt(t *testing.T, m *h.Model, name, handle, policy, mode string) {
	t.Helper()
	m.Apply(t, fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s, annotations: {pv.kubernetes.io/provisioned-by: %s}},
		spec: {capacity: {storage: 320Mi}, accessModes: [%[5]s], persistentVolumeReclaimPolicy: %[3]s,
		claimRef: {namespace: default, name: %[1]s}, csi: {driver: %[2]s, volumeHandle: %[4]q}}}`, name, storage.Driver, policy, handle, mode))
	claim(t, m, name, "", mode)
}

// start runs a toolbox on a node, with a claim at /data.
func start(t *testing.T, m *h.Model, name, node, claim string, args ...string) {
	t.Helper()
	if args == nil {
		args = []string{"serve"}
	}
	m.Apply(t, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {nodeSelector: {kubernetes.io/hostname: %s}, terminationGracePeriodSeconds: 2,
		securityContext: {fsGroup: 2000}, volumes: [{name: data, persistentVolumeClaim: {claimName: %s}}],
		containers: [{name: main, image: %q, command: [/toolbox, %s], volumeMounts: [{name: data, mountPath: /data}]}]}}`,
		name, node, claim, payload.ToolboxImage, strings.Join(args, ", ")))
}

func awaitReady(t *testing.T, m *h.Model, pods ...string) {
	t.Helper()
	for _, pod := range pods {
		if r := m.Try(nil, "kubectl", "--", "wait", "--for=condition=Ready", "--timeout="+h.Patience.String(), "pod/"+pod); r.Code != 0 {
			t.Fatalf("%s\n%s", r.Output(), m.Kubectl(t, "describe", "pod/"+pod))
		}
	}
}

func toolbox(t *testing.T, m *h.Model, pod string, args ...string) string {
	t.Helper()
	return m.Kubectl(t, append([]string{"exec", pod, "--", "/toolbox"}, args...)...)
}

func awaitEvent(t *testing.T, m *h.Model, object string, parts ...string) {
	t.Helper()
	h.Eventually(t, func() error { return h.Has(m.Kubectl(t, "events", "--for", object), parts...) })
}

func field(t *testing.T, m *h.Model, object, path string) string {
	t.Helper()
	return m.Kubectl(t, "get", object, "-o", "jsonpath={"+path+"}")
}

func handleOf(t *testing.T, m *h.Model, claim string) (volume, handle string) {
	t.Helper()
	volume = field(t, m, "pvc/"+claim, ".spec.volumeName")
	return volume, field(t, m, "pv/"+volume, ".spec.csi.volumeHandle")
}

// deleteAll deletes every pod and claim, and waits until Ceph's pool holds only the images named.
func deleteAll(t *testing.T, m *h.Model, images string) {
	t.Helper()
	m.Kubectl(t, "delete", "pods,pvc", "--all", "--timeout", h.Patience.String())
	h.Eventually(t, func() error { return h.Is("the volumes", m.Kubectl(t, "get", "pv", "-o", "name"), "") })
	h.Equal(t, "the images", m.Sh(t, "ceph/0", "rbd ls coven; rbd trash ls coven"), images)
}

// fencedAt reports whether Ceph shuts out every client at an address.
func fencedAt(t *testing.T, m *h.Model, address fmt.Stringer) bool {
	t.Helper()
	return strings.Contains(m.Sh(t, "ceph/0", "ceph osd blocklist ls 2>/dev/null"), address.String()+":0/0 ")
}

func passesE2E(t *testing.T, m *h.Model) {
	r := m.Try(nil, "run", "e2e/0", "test")
	h.Must(t, r.Err())
	h.Contains(t, r.Output(), `skipped: "0"`)
	t.Log(r.Output())
}
