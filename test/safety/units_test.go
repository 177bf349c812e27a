//go:build cluster

package safety

import (
	"strings"
	"testing"

	"coven/shared/payload"
	h "coven/test/harness"
)

const (
	unit, node = "pool/0", "pool-0"

	// cache has a controller, and data in an emptyDir and a hostPath.
	cache = `
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: cache}
spec:
  selector: {matchLabels: {app: cache}}
  template:
    metadata: {labels: {app: cache}}
    spec:
      nodeSelector: {tier: gpu}
      terminationGracePeriodSeconds: 1
      volumes: [{name: scratch, emptyDir: {}}, {name: files, hostPath: {path: /srv/cache, type: DirectoryOrCreate}}]
      containers:
        - {name: main, image: "` + payload.ToolboxImage + `", volumeMounts: [{name: scratch, mountPath: /scratch}, {name: files, mountPath: /files}]}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: disk}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  local: {path: /srv/disk}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [` + node + `]}]}]}}
`
)

func awaitCache(t *testing.T, m *h.Model) {
	t.Helper()
	h.Eventually(t, func() error { return h.Is("pod cache-0", phase(t, m, "cache-0"), "Running") })
}

// phase is followed by a time if the pod is being deleted, and is empty once it is gone.
func phase(t *testing.T, m *h.Model, pod string) string {
	t.Helper()
	return m.Kubectl(t, "get", "pod", pod, "--ignore-not-found", "-o", "jsonpath={.status.phase}{.metadata.deletionTimestamp}")
}

func cordoned(t *testing.T, m *h.Model) bool {
	t.Helper()
	return m.Kubectl(t, "get", "node", node, "-o", "jsonpath={.spec.unschedulable}") == "true"
}

func addsPool(t *testing.T, m *h.Model) {
	pool := []string{"deploy", "coven-worker", "pool", "--config", "labels=tier=gpu"}
	h.Contains(t, m.Run(t, append(pool, "--dry-run")...), "add application pool", "add units to pool: 1")
	h.Contains(t, m.Fail(t, 1, append(pool, "--to", "master/0")...), "machine 0 holds master/0")
	m.Run(t, pool...)
	h.Equal(t, "nodes", m.Kubectl(t, "get", "nodes", "-l", "tier=gpu", "-o", "name"), "node/"+node)
	h.Contains(t, m.Fail(t, 1, pool...), "add-unit pool")
	m.Apply(t, cache)
	awaitCache(t, m)
}

func pauseSparesBarePods(t *testing.T, m *h.Model) {
	h.Contains(t, m.Fail(t, 1, "run", unit, "pause"), "default/cache-0", "delete-emptydir-data=true")
	m.Pod(t, "bare", node)
	h.Contains(t, m.Fail(t, 1, "run", unit, "pause", "delete-emptydir-data=true"), "no controller: default/bare")
	h.Equal(t, "the pods", phase(t, m, "bare")+" "+phase(t, m, "cache-0"), "Running Running")
	h.Equal(t, "cordoned", cordoned(t, m), false)

	m.Kubectl(t, "delete", "pod", "bare")
	m.Run(t, "run", unit, "pause", "delete-emptydir-data=true")
	h.Equal(t, "cache-0 runs", phase(t, m, "cache-0") == "Running", false)
	m.Run(t, "run", unit, "resume")
	awaitCache(t, m)
}

func evictionsAreNamed(t *testing.T, m *h.Model) {
	m.Pod(t, "bare", node)
	const bare, scratch = "delete pod default/bare on " + node, "emptyDir scratch of pod default/cache-0"
	all := []string{bare, scratch, "/srv/cache", "PersistentVolume disk"}
	plan := m.Run(t, "remove-unit", unit, "--dry-run")
	h.Contains(t, plan, all...)
	h.Equal(t, "Coven's own pods are named", strings.Contains(plan, "kube-system"), false)
	refused(t, m, []string{"remove-unit", unit}, all...)
	refused(t, m, []string{"remove-application", "pool"}, all...)
	refused(t, m, []string{"config", "pool", "register-with-taints=gone:NoExecute"}, bare, scratch)
	refused(t, m, []string{"config", "pool", "kubelet-extra-config={topologyManagerPolicy: best-effort}"}, scratch)
	refused(t, m, []string{"remove-relation", "master", "pool"}, "close the nodes of pool")
	h.Equal(t, "cordoned", cordoned(t, m), false)
	h.Equal(t, "the pods", phase(t, m, "bare")+" "+phase(t, m, "cache-0"), "Running Running")
}

func removalIsCalledOff(t *testing.T, m *h.Model) {
	m.Pod(t, "bare", node)
	// The pods that are listed before this one must outlast the wait for it too.
	m.Pod(t, "db", node)
	m.Kubectl(t, "create", "poddisruptionbudget", "keep-db", "--selector=app=db", "--min-available=1")
	removal := make(chan h.Result, 1)
	go func() { removal <- m.Try(nil, "remove-unit", unit, "--no-prompt", "--timeout", "3m") }()
	h.Eventually(t, func() error { return h.Has(m.Run(t, "status"), "held by budget default/keep-db") })
	h.Equal(t, "cordoned", cordoned(t, m), true)

	m.Run(t, "remove-unit", unit, "--cancel")
	r := <-removal
	h.Equal(t, "the removal's exit status", r.Code, 1)
	h.Contains(t, r.Stderr, "delete pod default/bare", "was called off")
	h.Eventually(t, func() error { return h.Is("cordoned", cordoned(t, m), false) })
	m.Kubectl(t, "delete", "poddisruptionbudget", "keep-db")
	m.Settle(t)
	h.Equal(t, "nodes", m.Nodes(t), "master-0 "+node)
	h.Equal(t, "the pods", phase(t, m, "bare")+" "+phase(t, m, "cache-0"), "Running Running")
}

func removesApplication(t *testing.T, m *h.Model) {
	h.Contains(t, m.Fail(t, 1, "remove-application", "master", "--no-prompt"), "destroy-model")
	m.Run(t, "remove-application", "pool", "--no-prompt")
	h.Equal(t, "nodes", m.Nodes(t), "master-0")
	h.Equal(t, "machines", len(m.Status(t).Machines), 1)
	h.Equal(t, "the bundle has it", strings.Contains(m.Run(t, "export-bundle"), "pool"), false)
	h.Contains(t, m.Run(t, "history"), "remove application pool")
	h.Contains(t, m.Fail(t, 1, "remove-unit", unit, "--cancel"), "was removed")
	// The revisions that relate the pool are no obstacle.
	h.Contains(t, m.Run(t, "rollback", "--dry-run"), "change extra-manifests of master")
	m.Settle(t)
}
